"""An `unknown` record stands in for one tick, or one queued run, until the real record comes."""

from collections.abc import Sequence

from sqlalchemy import delete

from shiftbell.observing.summary import Summary
from shiftbell.records import Record
from shiftbell_hub import records as stored
from shiftbell_hub.tables.history import records as table
from shiftbell_hub.transaction import Tx


def without_known(tx: Tx, env: str, records: Sequence[Record]) -> list[Record]:
    """Leave out unknown records whose tick or run has a record already."""
    return [r for r in records if r.outcome != "unknown" or not _is_known(tx, env, r)]


def give_way(
    tx: Tx, env: str, records: Sequence[Record], summaries: dict[str, Summary]
) -> list[Record]:
    """Remove the unknown records that these replace, and return them."""
    replaced = []
    for schedule, summary in summaries.items():
        if not summary.outcomes.get("unknown"):
            continue
        real = [record for record in records if record.schedule == schedule]
        for unknown in stored.unknown(tx, env, schedule):
            if any(_replaces(record, unknown.record) for record in real):
                tx.execute(delete(table).where(table.c.env == env, table.c.seq == unknown.seq))
                replaced.append(unknown.record)
    return replaced


def _is_known(tx: Tx, env: str, unknown: Record) -> bool:
    if stored.of_run(tx, unknown.run_id, env):
        return True
    if (tick := unknown.scheduled_at) is None:
        return False
    near = stored.between(tx, env, unknown.schedule, tick, tick)
    return any(_replaces(other.record, unknown) for other in near)


def _replaces(record: Record, unknown: Record) -> bool:
    if record.run_id == unknown.run_id:
        return True
    if record.scheduled_at is None or unknown.scheduled_at is None:
        return False
    return record.scheduled_at <= unknown.scheduled_at <= (record.last_tick or record.scheduled_at)
