"""An `unknown` record stands in for ticks, or one queued run, until the real records come."""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace
from sqlalchemy import delete, update

from shiftbell.observing.summary import Summary
from shiftbell.records import Record
from shiftbell.times import Millis
from shiftbell.triggers import Trigger, trigger_of
from shiftbell_hub.deploy.deployments import catalog
from shiftbell_hub.history import records as stored
from shiftbell_hub.history.records import Stored
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.history import records as table


@dataclass
class Yielded:
    """What unknown records gave up to real ones."""

    removed: list[Record] = field(default_factory=list)
    trimmed: list[Record] = field(default_factory=list)  # each with the `ticks` that it lost
    split_off: list[Stored] = field(default_factory=list)  # still unknown, and to be added


def without_known(tx: Tx, env: str, records: Sequence[Record]) -> list[Record]:
    """Leave out of unknown records the ticks and runs that have a record already."""
    kept = []
    for record in records:
        if record.outcome == "unknown":
            kept += _left_of(tx, env, record, _stored_around(tx, env, record))
        else:
            kept.append(record)
    return kept


def give_way(tx: Tx, env: str, records: Sequence[Record], summaries: dict[str, Summary]) -> Yielded:
    """Remove the unknown records that these replace. A stretch keeps its other ticks."""
    yielded = Yielded()
    for schedule, summary in summaries.items():
        if not summary.outcomes.get("unknown"):
            continue
        real = [record for record in records if record.schedule == schedule]
        for row in stored.unknown(tx, env, schedule):
            this = (table.c.env == env) & (table.c.seq == row.seq)
            match _left_of(tx, env, row.record, real):
                case []:
                    tx.execute(delete(table).where(this))
                    yielded.removed.append(row.record)
                case [first, *others] if first != row.record:
                    span = {"scheduled_at": first.scheduled_at, "through": _last_of(first)}
                    tx.execute(update(table).where(this).values(ticks=first.ticks, **span))
                    yielded.trimmed.append(replace(first, ticks=row.record.ticks - first.ticks))
                    yielded.split_off += [row._replace(record=other) for other in others]
    return yielded


def covering(record: Record, trigger: Trigger, after: Millis, through: Millis) -> list[Record]:
    """The same record for the ticks in `(after, through]`, if there are any."""
    if after >= through or not (count := trigger.count(after, through)):
        return []
    last = trigger.latest_through(through) if count > 1 else None
    return [replace(record, scheduled_at=trigger.next_after(after), ticks=count, last_tick=last)]


def _stored_around(tx: Tx, env: str, unknown: Record) -> list[Record]:
    if same_run := stored.of_run(tx, unknown.run_id, env):
        return [same_run.record]
    if (first := unknown.scheduled_at) is None:
        return []
    near = stored.between(tx, env, unknown.schedule, first, _last_of(unknown))
    return [row.record for row in near]


def _left_of(tx: Tx, env: str, unknown: Record, others: Iterable[Record]) -> list[Record]:
    """The parts of an unknown record of which these others say nothing."""
    first, last = unknown.scheduled_at, _last_of(unknown)
    known = []
    for other in others:
        if other.run_id == unknown.run_id:
            return []
        start, end = other.scheduled_at, _last_of(other)
        if first is not None and start is not None and start <= last and end >= first:
            known.append((start, end))
    if first is None or not known:
        return [unknown]
    if unknown.ticks == 1 or not (trigger := _trigger_behind(tx, env, unknown, first)):
        # Ticks that cannot be told apart stay unknown together.
        return [] if any(start <= first and last <= end for start, end in known) else [unknown]
    parts, after = [], first - 1
    for start, end in [*sorted(known), (last + 1, last)]:
        parts += covering(unknown, trigger, after, start - 1)
        after = max(after, end)
    return parts[:1] + [replace(part, run_id=str(uuid.uuid7())) for part in parts[1:]]


def _trigger_behind(tx: Tx, env: str, stretch: Record, first: Millis) -> Trigger | None:
    """None if the schedule has since been removed, or given other times."""
    deployment = catalog(tx, env).by_name.get(stretch.schedule)
    trigger = trigger_of(deployment.resolved) if deployment and deployment.resolved else None
    fits = trigger and trigger.count(first - 1, _last_of(stretch)) == stretch.ticks
    return trigger if fits else None


def _last_of(record: Record) -> Millis:
    return record.last_tick or record.scheduled_at or record.ended_at
