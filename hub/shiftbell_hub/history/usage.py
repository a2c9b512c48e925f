"""How much of its budgets each environment uses, and the sequence that orders its history."""

from sqlalchemy import func, select

from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.history import usage

# What a row and its indexes take on disk, apart from the message or the lines.
RECORD_OVERHEAD = 350
CHUNK_OVERHEAD = 250

_ALL = select(usage)
_LAST_SEQ = select(func.max(usage.c.last_seq))


def reserve(tx: Tx, env: str, count: int, **growth: int) -> int:
    """The first of `count` new sequence numbers. Writers take turns, so these never collide."""
    by_env = {row.env: row for row in tx.execute(_ALL)}
    last: int = max([row.last_seq for row in by_env.values()], default=0)
    row = by_env[env]._asdict() if env in by_env else dict.fromkeys(usage.c.keys(), 0)
    grown = {name: row[name] + more for name, more in growth.items()}
    tx.upsert(usage, row | grown | {"env": env, "last_seq": last + count})
    return last + 1


def last_seq(tx: Tx) -> int:
    return tx.scalar(_LAST_SEQ) or 0
