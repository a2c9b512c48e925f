"""What became of a tick, in a sentence. A hub and a host each supply the evidence they have."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct

from shiftbell.api.observing import Explanation, Verdict
from shiftbell.errors import InvalidError
from shiftbell.observing.tally import NO_RUN_KNOWN, duration_of
from shiftbell.observing.views import run_record
from shiftbell.observing.words import some, when
from shiftbell.records import Record
from shiftbell.schedule import Schedule
from shiftbell.times import SECOND, Millis, format_time, to_datetime, to_millis
from shiftbell.triggers import trigger_of
from shiftbell.units import MAX_YEAR, format_duration
from shiftbell.wording import counted, listed

_TOLD_IN_FULL = 3  # records of one tick; more are counted
_TIME_TO_REPORT = 5 * SECOND
_END_OF_TIME = to_millis(datetime(MAX_YEAR + 1, 1, 1, tzinfo=UTC))

_ENDINGS = {
    "succeeded": "succeeded",
    "failed": "failed",
    "timed-out": "timed out",
    "interrupted": "was interrupted",
    "cancelled": "was cancelled",
}


class Made(NamedTuple):
    agent: str
    record: Record


class Underway(NamedTuple):
    run_id: str
    agent: str | None
    started_at: Millis | None
    remark: str = ""  # such as why it has not started
    stopped: bool = False  # its agent is known not to be running


class Evidence(Struct, kw_only=True):
    """How things stood for a schedule at one time, and what has been heard of it since."""

    records: Sequence[Made] = ()  # whose ticks span the time
    underway: Sequence[Underway] = ()
    elsewhere: Sequence[str] = ()  # agents with such a record, when asking about another one
    schedule: Schedule | None = None  # resolved, as it was then
    absence: str | None = None  # why there was no schedule then
    problem: str | None = None  # why it could not be resolved
    paused: bool = False
    forgotten: bool = False  # a budget has removed records of that time
    unplaced: str | None = None
    silent: dict[str, str] = {}  # agents that may have more to report, each with the reason
    heard: Sequence[str] = ()  # agents that have reported all they have
    every_agent: bool = False  # each of those runs each tick
    stopped: bool = False  # the agent is known not to be running
    shared: bool = False  # this is one host's view, and another agent may have had the tick


def spans(record: Record, time: Millis) -> bool:
    first = record.scheduled_at
    return first is not None and first <= time <= (record.last_tick or first)


def explain(
    name: str, env: str | None, at: Millis, now: Millis, gather: Callable[[Millis], Evidence]
) -> Explanation:
    if not 0 <= at < _END_OF_TIME:
        raise InvalidError(f"Ask about a time in the years 1970 to {MAX_YEAR}.")
    evidence = gather(at)
    verdict, answer = _judge(at, now, evidence)
    if verdict == "not-due" and evidence.schedule and (trigger := trigger_of(evidence.schedule)):
        # People rarely type the very second, so go on to the tick that they may have meant.
        if (before := trigger.latest_through(at)) is not None and before >= 0:
            evidence = gather(before)
            if evidence.records or not evidence.absence:
                answer += f" Before that: {_judge(before, now, evidence)[1]}"
        if (after := trigger.next_after(at)) is not None:
            answer += (
                f" The tick after it {'is' if after > now else 'was'} at {format_time(after)}."
            )
    return Explanation(
        schedule=name,
        env=env,
        at=to_datetime(at),
        verdict=verdict,
        answer=answer,
        records=[run_record(record, env, agent) for agent, record in evidence.records],
    )


def _judge(at: Millis, now: Millis, evidence: Evidence) -> tuple[Verdict, str]:
    schedule, time = evidence.schedule, format_time(at)
    tick = f"The tick at {time}"
    trigger = trigger_of(schedule) if schedule else None
    due = trigger is not None and trigger.latest_through(at) == at
    # A stretch also spans the times between its ticks.
    made = [
        each
        for each in evidence.records
        if due or trigger is None or at in (each.record.scheduled_at, each.record.last_tick)
    ]
    if made or evidence.underway:
        return _of_runs(tick, made, evidence)
    if evidence.absence:
        return "not-deployed", f"Nothing was due at {time}: {evidence.absence}"
    if schedule is None:
        return "did-not-run", f"Nothing could run at {time}. {evidence.problem}"
    if trigger is None:
        return "not-due", f"Nothing was due at {time}: the schedule has no cron and no period."
    if not due:
        return "not-due", f"Nothing was due at {time}."
    if at > now:
        paused = " The schedule is paused then, so it will not run." if evidence.paused else ""
        return "not-yet", f"{tick} is still to come.{paused}"
    return _of_no_record(tick, now - at, schedule, evidence)


def _of_no_record(
    tick: str, age: Millis, schedule: Schedule, evidence: Evidence
) -> tuple[Verdict, str]:
    if evidence.elsewhere and not evidence.every_agent:
        return (
            "did-not-run",
            f"{tick} went to {some(evidence.elsewhere)}: it runs one copy at a time.",
        )
    if evidence.forgotten:
        return "forgotten", f"{tick} was due, but records of that time were removed to save space."
    if evidence.silent:
        paused = " The schedule was paused then." if evidence.paused else ""
        return (
            "not-reported",
            f"{tick} was due, and has no record yet. {_silence(evidence)}{paused}",
        )
    if evidence.paused:
        return "did-not-run", f"{tick} did not run: the schedule was paused."
    if evidence.unplaced:
        return "unplaced", f"{tick} was due, with nobody to run it. {evidence.unplaced}"
    if evidence.shared:
        return "unknown", (
            f"{tick} has no record on this host. Another agent may have had it; the hub knows."
        )
    if evidence.stopped:
        return "did-not-run", (
            f"{tick} has not run: the agent is not running. It will record the tick when it starts."
        )
    if age <= schedule.jitter + schedule.catch_up_window + _TIME_TO_REPORT:
        return (
            "waiting",
            f"{tick} has only just come due, and has no record yet.",
        )
    who = some(evidence.heard) if evidence.heard else "the hub"
    return "unknown", (
        f"{tick} was due, and {who} made no record of it. Either no agent had the schedule then, "
        "or the tick is waiting, or it is part of a stretch that is recorded when it ends."
    )


def _of_runs(tick: str, made: list[Made], evidence: Evidence) -> tuple[Verdict, str]:
    # After a clock ran ahead, a tick may be running before its `missed` record is withdrawn.
    ran = {each.agent for each in made if each.record.started_at is not None}
    ran |= {run.agent for run in evidence.underway if run.agent}
    made = [each for each in made if each.record.outcome != "missed" or each.agent not in ran]
    if len(made) > _TOLD_IN_FULL:
        sentences = [_count_up(tick, made)]
    else:
        sentences = [_tell(tick if each is made[0] else "It", each) for each in made]
    for run in evidence.underway[:_TOLD_IN_FULL]:
        sentences.append(_tell_underway("It" if sentences else tick, run).strip())
    accounted = {each.agent for each in made} | {run.agent for run in evidence.underway}
    if evidence.every_agent and (silent := [a for a in evidence.silent if a not in accounted]):
        sentences.append(f"There is no report yet from {some(silent)}.")
    outcomes = {each.record.outcome for each in made}
    verdict: Verdict = "did-not-run"
    if outcomes - NO_RUN_KNOWN - {"not-started"}:
        verdict = "ran"
    elif any(run.stopped for run in evidence.underway):
        verdict = "unknown"
    elif evidence.underway:
        started = any(run.started_at is not None for run in evidence.underway)
        verdict = "running" if started else "waiting"
    elif "unknown" in outcomes:
        verdict = "unknown"
    return verdict, " ".join(sentences)


def _tell(tick: str, made: Made) -> str:
    agent, record = made
    where = f" on {agent}" if agent else ""
    message = record.message if record.message.endswith((".", "?", "!")) else f"{record.message}."
    if record.outcome == "unknown":
        return f"{tick} may or may not have run{where}. {message}"
    if record.outcome == "not-started":
        return f"{tick} could not start{where}. {message}"
    if record.outcome in NO_RUN_KNOWN:
        among = ""
        if record.scheduled_at is not None and record.last_tick is not None:
            first, last = format_time(record.scheduled_at), format_time(record.last_tick)
            among = f", one of {record.ticks:,} ticks from {first} to {last}"
        return f"{tick} was {record.outcome}{where}{among}. {message}"
    details = [_ENDINGS[record.outcome]]
    if (duration := duration_of(record)) is not None:
        rounded = duration if duration < 10 * SECOND else round(duration / SECOND) * SECOND
        details.append(f"after {format_duration(rounded)}")
    if record.attempts > 1:
        details.append(f"and {counted(record.attempts, 'attempt')}")
    late = (record.started_at or 0) - (record.scheduled_at or 0)
    lateness = f" {format_duration(late - late % SECOND)} late" if late >= SECOND else ""
    return f"{tick} ran{where}{lateness} and {' '.join(details)}, as run {record.run_id}. {message}"


def _tell_underway(tick: str, run: Underway) -> str:
    where, which = f" on {run.agent}" if run.agent else "", f"as run {run.run_id}"
    if run.stopped:
        return f"{tick} was claimed{where} {which}, and the agent stopped before recording it."
    if run.started_at is None:
        return f"{tick} is waiting{where}, {which}. {run.remark}"
    return f"{tick} has been running{where} since {when(run.started_at)}, {which}. {run.remark}"


def _count_up(tick: str, made: list[Made]) -> str:
    outcomes = Counter(each.record.outcome for each in made)
    counts = listed(f"{count:,} {outcome}" for outcome, count in outcomes.most_common())
    others = [each for each in made if each.record.outcome != "succeeded"][:_TOLD_IN_FULL]
    told = [f"{tick} has records from {counted(len(made), 'agent')}: {counts}."]
    return " ".join(told + [_tell("It", each) for each in others])


def _silence(evidence: Evidence) -> str:
    if len(evidence.silent) > _TOLD_IN_FULL:
        return f"There is no report yet from {some(list(evidence.silent))}."
    return " ".join(f"{agent} {reason}." for agent, reason in evidence.silent.items())
