"""Is anything wrong with a schedule? A pure function of what is known about it, and the time."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache
from typing import Literal, get_args

from msgspec import Struct

from shiftbell.api.observing import Concern, Copy, ScheduleStatus, Severity, State
from shiftbell.ledger import FOREVER
from shiftbell.observing.summary import Summary
from shiftbell.observing.views import moment
from shiftbell.observing.words import some, when
from shiftbell.records import FAILURES
from shiftbell.schedule import Schedule
from shiftbell.times import MINUTE, Millis, format_time
from shiftbell.triggers import Trigger, trigger_of
from shiftbell.wording import counted

OVERDUE_AFTER = MINUTE  # beyond the schedule's jitter and catch-up window

_STATE_RANKS = {state: rank for rank, state in enumerate(get_args(State.__value__))}
_SEVERITY_RANKS: dict[Severity, int] = {"error": 0, "warning": 1, "note": 2}

type Finding = tuple[State, Severity, str]


class Facts(Struct, kw_only=True, gc=False):
    name: str
    env: str | None
    source: Literal["hub", "host"]
    version: str | None
    schedule: Schedule | None  # resolved, if it could be
    words: str
    summary: Summary
    paused_until: Millis | None = None
    copies: Sequence[Copy] = ()  # those that fire come first
    matching_agents: int = 0
    failover_armed: bool = False
    running: Sequence[str] = ()
    # Since when an agent in touch has had to fire it as it is now. None when nobody can tell.
    expected_since: Millis | None = None
    findings: Sequence[Finding] = ()  # what only the caller can know


class Assessor:
    """Thousands of schedules share a few triggers, so each one's ticks are worked out once."""

    def __init__(self, now: Millis) -> None:
        self._now = now
        self._next_tick = cache(_next_tick)
        self._latest_tick = cache(_latest_tick)

    def assess(self, facts: Facts) -> ScheduleStatus:
        summary = facts.summary
        trigger = trigger_of(facts.schedule) if facts.schedule else None
        state: State = "running" if facts.running else "ok"
        concerns = []
        if findings := [*facts.findings, *_of_records(summary), *self._of_ticks(facts)]:
            findings.sort(key=lambda found: (_SEVERITY_RANKS[found[1]], _STATE_RANKS[found[0]]))
            concerns = [Concern(severity, message) for _, severity, message in findings]
            state = min(state, *[found[0] for found in findings], key=_STATE_RANKS.__getitem__)
        last = summary.last
        return ScheduleStatus(
            schedule=facts.name,
            env=facts.env,
            source=facts.source,
            version=facts.version,
            state=state,
            concerns=concerns,
            trigger=facts.words,
            next_tick=self._next_tick(trigger, max(self._now, facts.paused_until or 0)),
            running=list(facts.running),
            last_outcome=last.outcome if last else None,
            last_run=moment(last.ended_at if last else None),
            last_run_id=last.run_id if last else None,
            last_message=last.message if last else None,
            last_success=moment(summary.last_success),
            runs=summary.runs,
            failures=summary.failures,
            recent_outcomes=summary.recent_outcomes,
            recent_durations_ms=summary.recent_durations,
            copies=list(facts.copies),
            matching_agents=facts.matching_agents,
            failover_armed=facts.failover_armed,
        )

    def overdue_tick(self, facts: Facts) -> Millis | None:
        """A tick that should have left a record by now, or a run in flight, and has not."""
        schedule = facts.schedule
        if schedule is None or facts.expected_since is None or facts.running:
            return None
        if (trigger := trigger_of(schedule)) is None or schedule.repeat_count is not None:
            return None
        grace = OVERDUE_AFTER + schedule.jitter + schedule.catch_up_window
        tick = self._latest_tick(trigger, self._now - grace)
        accounted_for = max(
            facts.expected_since + schedule.delay,
            facts.paused_until or 0,
            facts.summary.last.ended_at if facts.summary.last else 0,
        )
        return tick if tick is not None and tick > accounted_for else None

    def _of_ticks(self, facts: Facts) -> Iterator[Finding]:
        if facts.paused_until is not None and self._now < facts.paused_until:
            until = "" if facts.paused_until >= FOREVER else f" until {when(facts.paused_until)}"
            yield "paused", "note", f"Paused{until}."
        elif (tick := self.overdue_tick(facts)) is not None:
            yield "overdue", "error", f"The tick at {format_time(tick)} has no run and no record."


def of_unusable(name: str, problem: str) -> Concern:
    """For a file or a schedule that an agent could not load at all."""
    problem = " ".join(problem.splitlines())
    return Concern("error", problem if name in problem else f"{name}: {problem}")


def worst_first(status: ScheduleStatus) -> tuple[int, str, str]:
    """A sort key. Running is not worse than resting, so rows do not jump about."""
    rank = min(_STATE_RANKS[status.state], _STATE_RANKS["running"])
    return rank, status.schedule, status.env or ""


def severity_rank(concerns: Sequence[Concern]) -> int:
    return min([_SEVERITY_RANKS[concern.severity] for concern in concerns]) if concerns else 3


def _next_tick(trigger: Trigger | None, after: Millis) -> datetime | None:
    return moment(trigger.next_after(after)) if trigger and after < FOREVER else None


def _latest_tick(trigger: Trigger, through: Millis) -> Millis | None:
    return trigger.latest_through(through)


def _of_records(summary: Summary) -> Iterator[Finding]:
    if (run := summary.last_run) and run.outcome in FAILURES:
        where = f" on {summary.last_run_agent}" if summary.last_run_agent else ""
        yield "failing", "error", f"Failed{where} at {when(run.ended_at)}. {run.message}"
    if (last := summary.last) and last.outcome == "missed":
        yield "missed", "warning", f"Missed {counted(last.ticks, 'tick')}. {last.message}"
    if unknown := summary.outcomes.get("unknown"):
        what = f"What became of {counted(unknown, 'tick')}"
        yield "ok", "note", f"{what} is unknown, and no agent has reported on it."


def failing_elsewhere(summary: Summary, firing: Sequence[str]) -> Iterator[Finding]:
    """Where every agent runs a schedule, one's success must not hide another's failure."""
    others = summary.failing_agents.intersection(firing) - {summary.last_run_agent}
    if others:
        yield "failing", "error", f"The last run failed on {some(sorted(others))}."
