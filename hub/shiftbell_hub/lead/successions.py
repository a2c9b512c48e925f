"""What a change of leader leaves in the history, so that each tick around it has one record."""

import uuid
from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from sqlalchemy import delete, func, select, update

from shiftbell.lead.standing import Cause, Standing
from shiftbell.lead.timings import Timings
from shiftbell.ledger import FOREVER
from shiftbell.observing.stretches import covering, withdrawal_of
from shiftbell.records import Record
from shiftbell.times import DAY, Millis
from shiftbell.triggers import Trigger, cause_of, trigger_of
from shiftbell_hub.deploy.deployments import Deployment, catalog
from shiftbell_hub.history import overlaps
from shiftbell_hub.history.adding import add_event, add_records
from shiftbell_hub.history.records import of_schedule
from shiftbell_hub.lead.standings import current_epoch
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.agents import holdings, runs_in_flight
from shiftbell_hub.tables.history import records as stored
from shiftbell_hub.tables.terms import lost_leads

MAX_SINGLE_UNKNOWNS = 100  # older ones share a record
LOST_LEADS_KEPT = 30 * DAY
GRANTED_AHEAD = Timings().horizon  # how far past a restore the terms that it forgot can reach

_BECAUSE: dict[Cause, str] = {
    "first": "",
    "shutdown": ", because {previous} shut down",
    "promoted": ", because it was promoted",
    "unmatched": ", because {previous} no longer matched its requirements",
    "refused": ", because {previous} refuses to run it",
    "released": ", because {previous} released it",
    "silent": ", because {previous} fell silent",
    "forced": ", because it was promoted by force. A tick may run twice",
    "restored": ", as its agents told the hub after a restore",
}


def record(
    tx: Tx,
    env: str,
    schedule: str,
    deployment: Deployment | None,
    before: Standing,
    row: Standing,
    leader: str,
    previous: str,
) -> None:
    cause, after = row.succession.cause, row.term.taken.after
    because = _BECAUSE[cause].format(previous=previous or "the last leader")
    body = {
        "kind": "leader-changed",
        "leader": leader,
        "previous": previous if cause != "first" and previous else None,
        "cause": cause,
        "term": row.term.number,
    }
    message = f"{leader} leads {schedule}{because}."
    add_event(tx, env, "deployment", message, schedule, leader, body)
    if after is None:
        return
    here = lost_leads.c.env == env, lost_leads.c.schedule == schedule
    regained = lost_leads.c.agent == leader, lost_leads.c.through.is_(None)
    tx.execute(update(lost_leads).where(*here, *regained).values(through=after))
    if row.succession.previous in (None, row.term.leader):
        return
    tx.execute(delete(lost_leads).where(*here, lost_leads.c.through < tx.now - LOST_LEADS_KEPT))
    # In terms that a restore forgot, the old leader may have led again.
    lost_at = max(after, current_epoch(tx)) if cause == "restored" else after
    lost = {"env": env, "schedule": schedule, "agent": previous, "after": lost_at, "through": None}
    tx.upsert(lost_leads, lost)
    if deployment and (resolved := deployment.resolved):
        # Its clock may have run ahead, or its records have come before the hub knew of the loss.
        _, through = row.term.taken.free_around(lost_at)
        overlaps.withdraw(tx, env, previous, withdrawal_of(resolved, lost_at, through or FOREVER))
    released = before.term.leader is None
    if deployment and not released and (trigger := _trigger(deployment)):
        unknown = list(_unknown(tx, deployment, trigger, before, after, previous))
        add_records(tx, env, previous, unknown)


def end_losses(tx: Tx, env: str, schedule: str) -> None:
    """The schedule needs no leader any more, so later ticks are nobody else's."""
    here = lost_leads.c.env == env, lost_leads.c.schedule == schedule
    still_lost = lost_leads.c.through.is_(None)
    tx.execute(update(lost_leads).where(*here, still_lost).values(through=tx.now))


def own_records(tx: Tx, env: str, agent: str, records: Sequence[Record]) -> Sequence[Record]:
    """Leave out what a cut-off leader says of ticks that had by then gone to its successor.

    Who led between a backup and its restore is not known, so there the records decide.
    """
    records = _not_lost(tx, env, agent, records)
    if epoch := current_epoch(tx):
        deployed = catalog(tx, env).by_name
        names = {record.schedule for record in records} & deployed.keys()
        led = {name for name in names if deployed[name].needs_term}
        return overlaps.against_other_agents(tx, env, agent, records, led, epoch + GRANTED_AHEAD)
    return records


def _not_lost(tx: Tx, env: str, agent: str, records: Sequence[Record]) -> Sequence[Record]:
    names = {record.schedule for record in records if record.outcome in ("missed", "skipped")}
    if not names:
        return records
    query = select(lost_leads.c.schedule, lost_leads.c.after, lost_leads.c.through)
    query = query.where(lost_leads.c.env == env, lost_leads.c.agent == agent)
    for schedule, after, through in tx.execute(query).all():
        if schedule not in names or (through is not None and through <= after):
            continue
        deployment = catalog(tx, env).by_name.get(schedule)
        trigger = _trigger(deployment) if deployment else None
        records = [
            part
            for record in records
            for part in (
                _outside(record, trigger, after, FOREVER if through is None else through)
                if record.schedule == schedule and record.outcome in ("missed", "skipped")
                else (record,)
            )
        ]
    return records


def _trigger(deployment: Deployment) -> Trigger | None:
    return trigger_of(deployment.resolved) if deployment.resolved else None


def _outside(
    record: Record, trigger: Trigger | None, after: Millis, through: Millis
) -> Iterator[Record]:
    """The parts of a record whose ticks are not in `(after, through]`."""
    first = record.scheduled_at
    last = record.last_tick or first
    if first is None or last is None or last <= after or first > through:
        yield record
        return
    if trigger and first <= after:
        yield from covering(record, trigger, first - 1, after)
    if trigger and last > through:
        yield from covering(replace(record, run_id=str(uuid.uuid7())), trigger, through, last)


def _unknown(
    tx: Tx, deployment: Deployment, trigger: Trigger, before: Standing, through: Millis, agent: str
) -> Iterator[Record]:
    """Rule 6: the ticks that were the old leader's, and of which it has said nothing."""
    through = min(through, tx.now + DAY)
    cause = cause_of(deployment.schedule)
    message = f"{agent} lost the lead before it reported on this tick. It may have run there."

    def unknown(tick: Millis | None) -> Record:
        name, version = deployment.name, deployment.version
        return Record(str(uuid.uuid7()), name, version, cause, "unknown", message, tx.now, tick)

    reported = select(func.max(stored.c.through)).where(
        of_schedule(deployment.env, deployment.name),
        stored.c.through <= through,
        stored.c.scheduled_at.is_not(None),
    )
    if (after := tx.scalar(reported)) is None:
        # An agent owes no tick for the time before it had the schedule, and never reports on one.
        held_since = select(holdings.c.changed_at).where(
            holdings.c.identity == before.term.leader, holdings.c.schedule == deployment.name
        )
        after = tx.scalar(held_since) or deployment.deployed_at
    after = max(after, before.term.taken.after or 0)
    in_flight = select(runs_in_flight.c.scheduled_at).where(
        runs_in_flight.c.identity == before.term.leader,
        runs_in_flight.c.schedule == deployment.name,
        runs_in_flight.c.scheduled_at <= after,
    )
    yield from map(unknown, tx.execute(in_flight).scalars().all())
    singles: list[Millis] = []
    while len(singles) < MAX_SINGLE_UNKNOWNS:
        tick = trigger.latest_through(through)
        if tick is None or tick <= after:
            break
        singles.append(tick)
        through = tick - 1
    yield from covering(unknown(None), trigger, after, through)
    yield from map(unknown, reversed(singles))
