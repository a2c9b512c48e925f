"""Keeping one record for each tick, when one that says it did not run turns out to be wrong."""

from collections import defaultdict
from collections.abc import Sequence

from shiftbell.observing.stretches import left_by
from shiftbell.observing.tally import NOT_RUN
from shiftbell.records import Record, Withdrawal
from shiftbell.times import Millis
from shiftbell_hub.history import records as stored
from shiftbell_hub.history.adding import amend_records
from shiftbell_hub.history.unknowns import left_of
from shiftbell_hub.store.transaction import Tx


def withdraw(tx: Tx, env: str, agent: str, withdrawal: Withdrawal) -> None:
    rows = stored.not_run(tx, env, withdrawal.schedule, agent, withdrawal.after, withdrawal.through)
    amend_records(tx, env, [(row, left_by(withdrawal, row.record)) for row in rows])


def against_other_agents(
    tx: Tx, env: str, agent: str, records: Sequence[Record], schedules: set[str], through: Millis
) -> list[Record]:
    """For ticks whose leader is not known: a run beats a miss, and of two misses the first stands.

    It amends what is stored, and gives what to store of these records.
    """
    doubtful: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        tick = record.scheduled_at
        if record.schedule in schedules and tick is not None and tick <= through:
            doubtful[record.schedule].append(record)
    left: dict[Record, list[Record]] = {}
    for schedule, own in doubtful.items():
        ticks = [t for record in own for t in (record.scheduled_at, record.last_tick) if t]
        near = stored.between(tx, env, schedule, min(ticks, default=0), max(ticks, default=0))
        near = [row for row in near if row.agent != agent and row.record.outcome != "unknown"]
        others = [row.record for row in near]
        left |= {r: left_of(tx, env, r, others) for r in own if r.outcome in NOT_RUN}
        runs = [record for record in own if record.outcome not in NOT_RUN]
        misses = [row for row in near if row.record.outcome in NOT_RUN]
        amend_records(tx, env, [(row, left_of(tx, env, row.record, runs)) for row in misses])
    return [part for record in records for part in left.get(record, [record])]
