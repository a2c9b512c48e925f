"""An `unknown` record stands in for ticks, or one queued run, until the real records come."""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace
from sqlalchemy import delete, update

from shiftbell.observing.stretches import covering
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
    """What stored records gave up."""

    removed: list[Record] = field(default_factory=list)
    trimmed: list[Record] = field(default_factory=list)  # each with the `ticks` that it lost
    split_off: list[Stored] = field(default_factory=list)  # parts that still stand, to be added

    def shrink(self, tx: Tx, row: Stored, left: list[Record]) -> None:
        """Keep only these parts of a stored record."""
        this = (table.c.env == row.env) & (table.c.seq == row.seq)
        match left:
            case []:
                tx.execute(delete(table).where(this))
                self.removed.append(row.record)
            case [first, *others] if first != row.record:
                span = {"scheduled_at": first.scheduled_at, "through": _last_of(first)}
                values = {"ticks": first.ticks, "message": first.message, **span}
                tx.execute(update(table).where(this).values(values))
                self.trimmed.append(replace(first, ticks=row.record.ticks - first.ticks))
                self.split_off += [row._replace(record=other) for other in others]


def without_known(tx: Tx, env: str, records: Sequence[Record]) -> list[Record]:
    """Leave out of unknown records the ticks and runs that have a record already."""
    kept = []
    for record in records:
        if record.outcome == "unknown":
            kept += left_of(tx, env, record, _stored_around(tx, env, record))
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
            yielded.shrink(tx, row, left_of(tx, env, row.record, real))
    return yielded


def _stored_around(tx: Tx, env: str, unknown: Record) -> list[Record]:
    if same_run := stored.of_run(tx, unknown.run_id, env):
        return [same_run.record]
    if (first := unknown.scheduled_at) is None:
        return []
    near = stored.between(tx, env, unknown.schedule, first, _last_of(unknown))
    return [row.record for row in near]


def left_of(tx: Tx, env: str, record: Record, others: Iterable[Record]) -> list[Record]:
    """The parts of a record of which these others say nothing."""
    first, last = record.scheduled_at, _last_of(record)
    known = []
    for other in others:
        if other.run_id == record.run_id:
            return []
        start, end = other.scheduled_at, _last_of(other)
        if first is not None and start is not None and start <= last and end >= first:
            known.append((start, end))
    if first is None or not known:
        return [record]
    if record.ticks == 1 or not (trigger := _trigger_behind(tx, env, record, first)):
        # Ticks that cannot be told apart stay together.
        return [] if any(start <= first and last <= end for start, end in known) else [record]
    parts, after = [], first - 1
    for start, end in [*sorted(known), (last + 1, last)]:
        parts += covering(record, trigger, after, start - 1)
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
