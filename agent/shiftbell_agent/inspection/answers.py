"""`status` and `why` from an agent's store."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import batched

from shiftbell.api.observing import (
    AgentStatus,
    Concern,
    Copy,
    Explanation,
    Status,
    StatusReport,
    Why,
)
from shiftbell.observing.status import Assessor, Facts, Finding, of_unusable, worst_first
from shiftbell.observing.summary import Summary
from shiftbell.observing.views import moment
from shiftbell.observing.why import Evidence, Made, Underway, explain, spans
from shiftbell.observing.words import when
from shiftbell.records import Record
from shiftbell.times import Millis, to_datetime, to_millis
from shiftbell.triggers import describe
from shiftbell_agent.books import Entry
from shiftbell_agent.inspection.host import Host
from shiftbell_agent.job import version_of


def status(host: Host, request: Status, now: Millis) -> StatusReport:
    if request.schedule:
        host.require(request.schedule)
    summaries = _summarise(host, request.schedule, now)
    held = {name for name, entry in host.entries.items() if entry.until is None}
    agent = _agent(host, set(host.problems) if request.schedule else held, now)
    assessor = Assessor(now)
    schedules = [
        assessor.assess(_facts(host, name, summaries[name], agent))
        for name in ([request.schedule] if request.schedule else held)
    ]
    return StatusReport(to_datetime(now), sorted(schedules, key=worst_first), [agent])


def _agent(host: Host, covered: set[str], now: Millis) -> AgentStatus:
    """The `covered` problems are shown elsewhere, or were not asked about."""
    contact = host.contact
    connected = host.is_running and contact is not None and contact.connected
    concerns = [
        of_unusable(*problem) for problem in host.problems.items() if problem[0] not in covered
    ]
    if not host.is_running:
        concerns.append(Concern("warning", "No agent is running on this state folder."))
    elif contact and not connected:
        concerns.append(
            Concern("warning", f"Out of touch with the hub since {when(contact.time)}.")
        )
    return AgentStatus(
        agent=host.name,
        env=host.env,
        connected=connected,
        last_contact=moment(now if connected else contact.time if contact else None),
        backlog=host.view.backlog if contact else 0,
        concerns=concerns,
    )


def why(host: Host, request: Why, now: Millis) -> Explanation:
    host.require(request.schedule)
    gather = partial(_evidence, host, request.schedule)
    return explain(request.schedule, host.env, to_millis(request.at), now, gather)


def _records(host: Host, schedule: str | None) -> Iterator[Record]:
    return (item for _, item in host.view.records(schedule=schedule) if isinstance(item, Record))


def _summarise(host: Host, schedule: str | None, now: Millis) -> dict[str, Summary]:
    summaries: dict[str, Summary] = defaultdict(Summary)
    for batch in batched(_records(host, schedule), 20_000, strict=False):
        by_schedule = defaultdict(list)
        for record in batch:
            by_schedule[record.schedule].append(record)
        for name, records in by_schedule.items():
            summaries[name].add(host.name, records, now)
    return summaries


def _facts(host: Host, name: str, summary: Summary, agent: AgentStatus) -> Facts:
    entry = host.entries.get(name)
    findings: list[Finding] = []
    if problem := host.problems.get(name):
        findings.append(("blocked", "error", problem))
    elif entry is None or entry.until is not None:
        findings.append(("unplaced", "note", "This host no longer has the schedule."))
    if entry is None or entry.until is not None:
        return Facts(
            name=name,
            env=host.env,
            source=entry.source if entry else "host",
            version=None,
            schedule=None,
            words="",
            summary=summary,
            findings=findings,
        )
    copy = Copy(
        agent=host.name,
        role="active" if _is_on_its_own(entry) else "shared",
        version=version_of(entry.outline),
        connected=agent.connected,
        last_contact=agent.last_contact,
        backlog=agent.backlog,
    )
    settled = entry.ledger.cursor if entry.ledger else entry.since
    running = [run_id for run_id, claim in host.claims.items() if claim.schedule == name]
    return Facts(
        name=name,
        env=host.env,
        source=entry.source,
        version=version_of(entry.outline),
        schedule=entry.outline,
        words=describe(entry.outline, entry.outline),
        summary=summary,
        paused_until=entry.paused_until,
        copies=[copy],
        matching_agents=1,
        running=running if host.is_running else [],
        expected_since=settled if host.is_running and _is_on_its_own(entry) else None,
        findings=findings,
    )


def _is_on_its_own(entry: Entry) -> bool:
    """Otherwise another agent may be the one to run a tick."""
    return entry.fires and not entry.needs_permit


def _evidence(host: Host, name: str, at: Millis) -> Evidence:
    entry = host.entries.get(name)
    first_seq, oldest = next(host.view.records(), (1, None))
    claims = [(i, c) for i, c in host.claims.items() if c.schedule == name and c.scheduled_at == at]
    evidence = Evidence(
        records=[Made(host.name, record) for record in _records(host, name) if spans(record, at)],
        underway=[
            Underway(run_id, host.name, claim.started_at, stopped=not host.is_running)
            for run_id, claim in claims
        ],
        forgotten=first_seq > 1 and isinstance(oldest, Record) and at < oldest.ended_at,
        heard=[host.name],
        stopped=not host.is_running,
    )
    if entry is None:
        evidence.problem = host.problems.get(name)
        evidence.absence = None if evidence.problem else "this host did not have the schedule."
    elif at < entry.since and not evidence.records:
        evidence.absence = f"this host has had the schedule only since {when(entry.since)}."
    elif entry.until is not None and at > entry.until:
        evidence.absence = f"the schedule was taken from this host at {when(entry.until)}."
    else:
        evidence.schedule = entry.outline
        evidence.paused = entry.paused_until is not None and at < entry.paused_until
        evidence.shared = not _is_on_its_own(entry)
    return evidence
