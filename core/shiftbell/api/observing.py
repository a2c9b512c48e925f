"""Asking what happened: status, metrics, events, lines and `why`.

Without `env`, a request covers every environment that the caller may see.
"""

from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct

from shiftbell.api.base import Call, Feed, Route
from shiftbell.records import Cause, Outcome, Stream

MOST_PER_PAGE = 10_000
LONGEST_QUERY = 1000

type Family = Literal["schedule", "deployment", "agent", "audit"]
type Severity = Literal["error", "warning", "note"]
type State = Literal[
    "failing",
    "blocked",
    "unplaced",
    "overdue",
    "missed",
    "out-of-touch",
    "waiting",
    "paused",
    "running",
    "ok",
]
type Moment = Annotated[datetime, Meta(tz=True)]
type Position = Annotated[int, Meta(ge=0, le=2**62)]
type PageSize = Annotated[int, Meta(ge=1, le=MOST_PER_PAGE)]
type Query = Annotated[str, Meta(max_length=LONGEST_QUERY)]


class RunRecord(Struct, kw_only=True, omit_defaults=True, gc=False):
    """One run, or `ticks` consecutive ticks that did not run for one reason."""

    run_id: str
    schedule: str
    env: str | None
    agent: str
    version: str
    trigger: Cause
    scheduled_at: datetime | None
    started_at: datetime | None
    ended_at: datetime
    attempts: int
    outcome: Outcome
    exit_code: int | None
    failed: bool
    message: str
    ticks: int = 1
    last_tick: datetime | None = None
    clock_synced: bool = True


class Event(Struct, kw_only=True, omit_defaults=True, gc=False):
    seq: int
    family: Family
    time: datetime
    env: str | None
    message: str
    schedule: str | None = None
    agent: str | None = None
    outcome: Outcome | None = None
    run_id: str | None = None
    body: dict[str, Any] | None = None  # for a run, the fields of RunRecord


class Events(Feed[Event]):
    """The event stream, in the order stored. `last` keeps only that many of the newest."""

    route: ClassVar = Route("GET", "events", "viewer")
    env: str | None = None
    family: Family | None = None
    schedule: str | None = None
    agent: str | None = None
    since: Moment | None = None
    until: Moment | None = None
    after: Position | None = None
    before: Position | None = None
    last: PageSize | None = None
    with_body: bool = False
    follow: bool = False


class Line(Struct, gc=False):
    time: datetime
    schedule: str
    run_id: str
    agent: str
    stream: Stream
    line: str
    seq: int = 0  # lines that the hub stored together share one


class Logs(Feed[Line]):
    """The lines of a run, a schedule or everything, oldest first.

    `query` is literal, in any letter case. Following one run ends with that run's last line.
    With `after`, a `seq`, all later lines come, in the order stored.
    """

    route: ClassVar = Route("GET", "logs", "viewer")
    schedule: str | None = None
    env: str | None = None
    run_id: str | None = None
    agent: str | None = None
    since: Moment | None = None
    until: Moment | None = None
    query: Query | None = None
    last: PageSize | None = None
    follow: bool = False
    after: Position | None = None
    before: Position | None = None


class Run(Struct, kw_only=True):
    run_id: str
    schedule: str
    env: str
    agent: str
    record: RunRecord | None  # none while it runs
    lines: int
    lines_to_come: int = 0  # printed before it ended, but not on the hub


class GetRun(Call[Run]):
    """One run: its record once it has ended, and how many lines it has printed."""

    route: ClassVar = Route("GET", "run", "viewer")
    run_id: str
    env: str | None = None


class NumberedLine(Struct, gc=False):
    number: int  # from 1
    time: datetime
    stream: Stream
    line: str


class LinePage(Struct):
    lines: list[NumberedLine]
    total: int  # the number of the run's newest stored line
    next: int | None  # the `start` of the next page, if there are more lines to look at


class RunLines(Call[LinePage]):
    """Up to `limit` of a run's lines from line `start`. Without `start`, its last lines."""

    route: ClassVar = Route("GET", "run/lines", "viewer")
    run_id: str
    env: str | None = None
    start: Position | None = None
    limit: PageSize = 1000
    query: Query | None = None


class Concern(Struct, frozen=True, gc=False):
    severity: Severity
    message: str


class Copy(Struct, kw_only=True, gc=False):
    """A schedule on one agent."""

    agent: str
    role: str
    version: str | None  # the one that the agent holds
    connected: bool
    last_contact: datetime | None
    backlog: int


class ScheduleStatus(Struct, kw_only=True, gc=False):
    schedule: str
    env: str | None
    source: Literal["hub", "host"]
    version: str | None
    state: State
    concerns: list[Concern]  # the worst first
    trigger: str  # in words
    next_tick: datetime | None
    running: list[str]  # run IDs
    last_outcome: Outcome | None
    last_run: datetime | None
    last_run_id: str | None
    last_message: str | None
    last_success: datetime | None
    runs: int
    failures: int
    recent_outcomes: list[Outcome]  # oldest first
    recent_durations_ms: list[int | None]  # none where nothing ran
    copies: list[Copy]  # all of them when one schedule is asked for, or else the first few
    matching_agents: int
    failover_armed: bool


class AgentStatus(Struct, kw_only=True, gc=False):
    agent: str
    env: str | None
    connected: bool
    last_contact: datetime | None
    backlog: int
    concerns: list[Concern]


class StatusReport(Struct):
    time: datetime
    schedules: list[ScheduleStatus]  # the worst first
    agents: list[AgentStatus]  # the worst first


class Status(Call[StatusReport]):
    """Whether anything is wrong: each schedule's placement and outcomes, and each agent."""

    route: ClassVar = Route("GET", "status", "viewer")
    schedule: str | None = None
    env: str | None = None


class ScheduleMetrics(Struct, kw_only=True, gc=False):
    schedule: str
    env: str
    since: datetime  # earlier than was asked, when counting began at a whole hour or day
    runs: int
    failures: int
    outcomes: dict[Outcome, int]  # in ticks
    mean_ms: int | None
    p50_ms: int | None
    p90_ms: int | None
    p95_ms: int | None
    p99_ms: int | None
    max_ms: int | None


class Metrics(Call[list[ScheduleMetrics]]):
    """Runs, failures and durations by schedule, over the last day unless `since` is given."""

    route: ClassVar = Route("GET", "metrics", "viewer")
    schedule: str | None = None
    env: str | None = None
    since: Moment | None = None


type Verdict = Literal[
    "ran",
    "did-not-run",
    "unknown",
    "running",
    "waiting",
    "not-reported",
    "not-due",
    "not-yet",
    "not-deployed",
    "unplaced",
    "forgotten",
]


class Explanation(Struct, kw_only=True):
    schedule: str
    env: str | None
    at: datetime
    verdict: Verdict
    answer: str
    records: list[RunRecord] = []


class Why(Call[list[Explanation]]):
    """What became of the tick at a time, in a sentence for each environment."""

    route: ClassVar = Route("GET", "why", "viewer")
    schedule: str
    at: Moment
    env: str | None = None
    agent: str | None = None


class KnownSchedule(Struct, kw_only=True, gc=False):
    schedule: str
    env: str | None  # none while it is only applied
    source: Literal["hub", "host"]
    version: str | None  # the one at work
    latest_version: str | None  # the one applied last
    trigger: str  # in words
    description: str
    labels: dict[str, str]


class ListSchedules(Call[list[KnownSchedule]]):
    """Every schedule that is applied, deployed or a host's own."""

    route: ClassVar = Route("GET", "schedules", "viewer")
    env: str | None = None
