"""Schedules and agents against time."""

from datetime import datetime
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct

from shiftbell.api.base import Call, Route
from shiftbell.api.observing import Moment, Position, Query
from shiftbell.times import DAY, SECOND, Millis

MOST_CELLS = 500
MOST_LANES = 100

type Kind = Literal["succeeded", "failed", "skipped", "missed", "unknown"]


class Mark(Struct, array_like=True, gc=False):
    """Ticks of one kind, from `start` to `end`, which are milliseconds into the timeline.

    `failed` is any failure. `succeeded` is any other run, so it includes cancelled ones.
    """

    start: Millis
    end: Millis
    kind: Kind
    ticks: int


class LeaderChange(Struct, gc=False):
    time: datetime
    message: str


class Silence(Struct, gc=False):
    since: datetime
    until: datetime | None  # none while it lasts


class ScheduleLane(Struct, kw_only=True, gc=False):
    schedule: str
    marks: list[Mark]
    step: Millis  # more than was asked when it has too many records to read one by one
    leader_changes: list[LeaderChange]
    unreported_since: datetime | None  # set when every agent that has it is out of touch


class AgentLane(Struct, kw_only=True, gc=False):
    agent: str
    connected: bool
    backlog: int
    silences: list[Silence]
    marks: list[Mark]  # of the schedules in this answer; empty unless `by_agent`


class Lanes(Struct, kw_only=True):
    schedules: list[ScheduleLane]
    total_schedules: int
    agents: list[AgentLane]
    total_agents: int
    by_agent: bool  # false when some lane was added up from totals, which name no agent


class Timeline(Call[Lanes]):
    """What became of ticks in `cells` steps of `step` milliseconds, and when agents were cut off.

    It covers `limit` schedules, by name, whose names hold `query` and that `agent` has.
    """

    route: ClassVar = Route("GET", "timeline", "viewer")
    env: str
    since: Moment
    step: Annotated[int, Meta(ge=SECOND, le=31 * DAY)]
    cells: Annotated[int, Meta(ge=1, le=MOST_CELLS)]
    query: Query | None = None
    agent: str | None = None
    offset: Position = 0
    limit: Annotated[int, Meta(ge=1, le=MOST_LANES)] = 20
