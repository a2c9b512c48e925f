"""Finding stored records."""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, select

from shiftbell.observing.tally import NOT_RUN
from shiftbell.records import Record
from shiftbell.times import Millis
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.history import IS_STRETCH, IS_UNKNOWN, RARE_ORDER, records

_FIELDS = [
    records.c.through if f == "last_tick" else records.c[f] for f in Record.__struct_fields__
]
_TICKS = Record.__struct_fields__.index("ticks")
_LAST_TICK = Record.__struct_fields__.index("last_tick")


class Stored(NamedTuple):
    seq: int
    env: str
    agent: str
    record: Record


def query(*conditions: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    return select(records.c.seq, records.c.env, records.c.agent, *_FIELDS).where(*conditions)


def fetch(tx: Tx, statement: Select[*tuple[Any, ...]]) -> list[Stored]:
    found = []
    for seq, env, agent, *fields in tx.execute(statement).all():
        if fields[_TICKS] == 1:
            fields[_LAST_TICK] = None
        found.append(Stored(seq, env, agent, Record(*fields)))
    return found


def of_schedule(env: str, schedule: str) -> ColumnElement[bool]:
    return (records.c.env == env) & (records.c.schedule == schedule)


def of_run(tx: Tx, run_id: str, env: str | None = None) -> Stored | None:
    # Left to SQL, the environment would tempt SQLite to scan it.
    found = fetch(tx, query(records.c.run_id == run_id))
    return next((stored for stored in found if env in (None, stored.env)), None)


def unknown(tx: Tx, env: str, schedule: str) -> list[Stored]:
    return fetch(tx, query(of_schedule(env, schedule), IS_UNKNOWN).order_by(*RARE_ORDER))


def not_run(
    tx: Tx, env: str, schedule: str, agent: str, after: Millis, through: Millis
) -> list[Stored]:
    """An agent's records of ticks that did not run, whose last is in `(after, through]`."""
    ends = records.c.through.between(after + 1, through)
    own = of_schedule(env, schedule), records.c.agent == agent
    return fetch(tx, query(*own, ends, records.c.outcome.in_(sorted(NOT_RUN))))


def between(
    tx: Tx, env: str, schedule: str, start: Millis, end: Millis, limit: int | None = None
) -> list[Stored]:
    """Records with a tick from `start` to `end`, and runs outside the cron that ended then."""
    own = of_schedule(env, schedule)
    inside = query(own, records.c.through.between(start, end)).order_by(records.c.through)
    across = query(own, IS_STRETCH, records.c.through > end, records.c.scheduled_at <= end)
    return fetch(tx, inside.limit(limit)) + fetch(tx, across.order_by(*RARE_ORDER).limit(limit))
