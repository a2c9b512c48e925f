"""Holding each environment to its budgets. The oldest go first, and logs never push out records."""

from typing import Any

from sqlalchemy import ColumnElement, Table, delete, func, literal, select, update

from shiftbell.times import HOUR, SECOND
from shiftbell_hub.endpoints import background
from shiftbell_hub.history import readers
from shiftbell_hub.history.totals import KEPT_FOR
from shiftbell_hub.history.usage import CHUNK_OVERHEAD, RECORD_OVERHEAD
from shiftbell_hub.hub import Hub
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.access import environments
from shiftbell_hub.tables.history import chunks, events, records, rollups, summaries, usage

MOST_EVENTS = 100_000  # in each environment, apart from records
CHECK_EVERY = 2 * SECOND
_ROWS_PER_TURN = 2000  # so that other writers never wait long

_EXCESS = select(
    usage.c.env,
    (usage.c.runs_bytes - environments.c.runs_bytes).label("runs_bytes"),
    (usage.c.logs_bytes - environments.c.logs_bytes).label("logs_bytes"),
    (usage.c.events - MOST_EVENTS).label("events"),
).join(environments, environments.c.name == usage.c.env)

_BUDGETS: dict[str, tuple[Table, ColumnElement[Any]]] = {
    "runs_bytes": (records, func.length(records.c.message) + RECORD_OVERHEAD),
    "logs_bytes": (chunks, func.length(chunks.c.data) + CHUNK_OVERHEAD),
    "events": (events, literal(1)),
}


@background
async def keep_budgets(hub: Hub) -> None:
    while True:
        await hub.clock.sleep(CHECK_EVERY)
        await enforce(hub)


@background
async def forget_old_rollups(hub: Hub) -> None:
    while True:
        await hub.clock.sleep(HOUR)
        await hub.db.write(_forget_rollups)


async def enforce(hub: Hub) -> None:
    while await hub.db.read(_excesses):
        await hub.db.write(_trim)


def _excesses(tx: Tx) -> list[tuple[str, str, int]]:
    return [
        (row["env"], budget, row[budget])
        for row in tx.execute(_EXCESS).mappings()
        for budget in _BUDGETS
        if row[budget] > 0
    ]


def _trim(tx: Tx) -> None:
    for env, budget, excess in _excesses(tx):
        table, size = _BUDGETS[budget]
        oldest = select(table.c.seq, size).where(table.c.env == env).order_by(table.c.seq)
        freed = through = 0
        for seq, row_size in tx.execute(oldest.limit(_ROWS_PER_TURN)).all():
            freed, through = freed + row_size, seq
            if freed >= excess:
                break
        if table is records:
            readers.count_losses(tx, env, through)
            _note_forgotten(tx, env, through)
        tx.execute(delete(table).where(table.c.env == env, table.c.seq <= through))
        left = usage.c[budget] - freed if freed else 0
        tx.execute(update(usage).where(usage.c.env == env).values({budget: left}))


def _note_forgotten(tx: Tx, env: str, through: int) -> None:
    """So that `why` can tell a record that was removed from one that never came."""
    going = select(records.c.schedule, records.c.through).where(
        records.c.env == env, records.c.seq <= through
    )
    latest: dict[str, int] = {}
    for schedule, tick in tx.execute(going).all():
        latest[schedule] = max(latest.get(schedule, 0), min(tick, tx.now))
    for schedule, tick in latest.items():
        own = update(summaries).where(summaries.c.env == env, summaries.c.schedule == schedule)
        earlier = func.coalesce(summaries.c.forgotten_through, 0) < tick
        tx.execute(own.where(earlier).values(forgotten_through=tick))


def _forget_rollups(tx: Tx) -> None:
    for env in tx.execute(select(usage.c.env)).scalars().all():
        for span, kept_for in KEPT_FOR.items():
            old = rollups.c.start < tx.now - kept_for - span
            tx.execute(delete(rollups).where(rollups.c.env == env, rollups.c.span == span, old))
