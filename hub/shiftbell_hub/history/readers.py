"""Named, durable positions in a schedule's records."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, delete, func, select, update

from shiftbell.api.readers import Reader
from shiftbell.errors import ConflictError, InvalidError, NotFoundError
from shiftbell.records import Outcome
from shiftbell.times import Millis, to_datetime
from shiftbell_hub.deploy import deployments
from shiftbell_hub.history import records as stored
from shiftbell_hub.history.adding import add_event
from shiftbell_hub.history.records import Stored
from shiftbell_hub.history.usage import last_seq
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.history import readers, records

MOST_READERS = 100  # for each schedule


class ReaderKey(NamedTuple):
    env: str
    schedule: str
    name: str

    @property
    def row(self) -> ColumnElement[bool]:
        own = (readers.c.env == self.env) & (readers.c.schedule == self.schedule)
        return own & (readers.c.name == self.name)

    @property
    def records(self) -> ColumnElement[bool]:
        return stored.of_schedule(self.env, self.schedule)


class Unread(NamedTuple):
    position: int
    through: int  # where the reader stands once it has dealt with these
    lost: int
    records: list[Stored]


def exists(tx: Tx, key: ReaderKey) -> bool:
    return tx.scalar(select(readers.c.position).where(key.row)) is not None


def caught_up(tx: Tx, env: str) -> set[ReaderKey]:
    """The readers that have nothing to read, and no loss to hear of."""
    behind = _unread().with_only_columns(records.c.seq).exists()
    query = select(*readers.c["env", "schedule", "name"])
    query = query.where(readers.c.env == env, readers.c.lost == 0, ~behind)
    return {ReaderKey(*row) for row in tx.execute(query)}


def open_reader(tx: Tx, key: ReaderKey, at_end: bool = False) -> None:
    """Make the reader, unless it exists."""
    if exists(tx, key):
        return
    others = select(func.count()).where(
        readers.c.env == key.env, readers.c.schedule == key.schedule
    )
    if tx.scalar(others) >= MOST_READERS:
        raise InvalidError(
            f"{key.schedule} has {MOST_READERS} readers, which is the most it can have. "
            "Remove one with `shiftbell reader remove`."
        )
    start = {"position": last_seq(tx) if at_end else 0, "lost": 0, "moved_at": tx.now}
    tx.execute(readers.insert(), key._asdict() | start)


def read(tx: Tx, key: ReaderKey, limit: int, outcomes: Collection[Outcome] = ()) -> Unread:
    """Look at the next `limit` records, and give those with one of `outcomes`, or all."""
    reader = _get(tx, key)
    after = stored.query(key.records, records.c.seq > reader.position)
    found = stored.fetch(tx, after.order_by(records.c.seq).limit(limit))
    wanted = [each for each in found if not outcomes or each.record.outcome in outcomes]
    return Unread(reader.position, found[-1].seq if found else reader.position, reader.lost, wanted)


def acknowledge(tx: Tx, key: ReaderKey, position: int, through: int, lost: int = 0) -> bool:
    """False if the reader is no longer at `position`: a skip or a rewind meanwhile wins."""
    reader = _get(tx, key)
    if not position <= through <= last_seq(tx):
        raise InvalidError(f"A reader at {position} cannot have read through {through}.")
    if reader.position != position:
        return False
    _move(tx, key, through, max(0, reader.lost - lost))
    return True


def skip(tx: Tx, key: ReaderKey, count: int | None, actor: str) -> Reader:
    position = _get(tx, key).position
    unread = select(records.c.seq).where(key.records, records.c.seq > position)
    skipped = unread.order_by(records.c.seq).limit(count).subquery()
    _audit(tx, key, actor, "moved forward")
    return _jump(tx, key, tx.scalar(select(func.max(skipped.c.seq))) or position)


def rewind(tx: Tx, key: ReaderKey, count: int | None, since: Millis | None, actor: str) -> Reader:
    position = _get(tx, key).position
    again = select(records.c.seq).where(key.records, records.c.seq <= position)
    if since is not None:
        again = again.where(records.c.ended_at >= since)
    latest = again.order_by(records.c.seq.desc()).limit(count).subquery()
    first = tx.scalar(select(func.min(latest.c.seq)))
    _audit(tx, key, actor, "rewound")
    return _jump(tx, key, position if first is None else first - 1)


def remove(tx: Tx, key: ReaderKey, actor: str | None = None) -> None:
    """With no actor, this is the hub tidying up, and there need be no such reader."""
    if actor:
        _get(tx, key)
        reaction = deployments.find(tx, key.env, key.name)
        if reaction and (after := reaction.schedule.after) and after.schedule == key.schedule:
            raise ConflictError(
                f"{key.name} is a reaction, and needs this reader. Skip it, or undeploy it."
            )
        _audit(tx, key, actor, "removed")
    tx.execute(delete(readers).where(key.row))


def listed(tx: Tx, env: str | None, schedule: str | None = None) -> list[Reader]:
    conditions = [readers.c.env == env] if env else []
    if schedule:
        conditions.append(readers.c.schedule == schedule)
    return _described(tx, *conditions)


def count_losses(tx: Tx, env: str, through: int) -> None:
    """Before the budget removes records up to `through`, tell each reader what it will lose."""
    losing = _unread().where(records.c.seq <= through).scalar_subquery()
    behind = update(readers).where(readers.c.env == env, readers.c.position < through)
    tx.execute(behind.values(lost=readers.c.lost + losing))


def _unread() -> Any:
    return (
        select(func.count())
        .where(records.c.env == readers.c.env, records.c.schedule == readers.c.schedule)
        .where(records.c.seq > readers.c.position)
        .correlate(readers)
    )


def _described(tx: Tx, *conditions: ColumnElement[bool]) -> list[Reader]:
    found = select(readers, _unread().scalar_subquery().label("lag")).where(*conditions)
    return [
        Reader(
            name=row.name,
            schedule=row.schedule,
            env=row.env,
            position=row.position,
            lag=row.lag,
            lost=row.lost,
            moved_at=to_datetime(row.moved_at),
        )
        for row in tx.execute(found.order_by(*readers.primary_key))
    ]


def _get(tx: Tx, key: ReaderKey) -> Row[*tuple[Any, ...]]:
    reader: Row[*tuple[Any, ...]] | None = tx.execute(select(readers).where(key.row)).first()
    if reader is None:
        raise NotFoundError(
            f"{key.schedule} has no reader named {key.name} in {key.env}. "
            "See `shiftbell reader list`."
        )
    return reader


def _move(tx: Tx, key: ReaderKey, position: int, lost: int) -> None:
    tx.execute(update(readers).where(key.row).values(position=position, lost=lost, moved_at=tx.now))


def _audit(tx: Tx, key: ReaderKey, actor: str, deed: str) -> None:
    """The event also wakes whoever follows this reader."""
    message = f"{actor} {deed} the reader {key.name} of {key.schedule}."
    add_event(tx, key.env, "audit", message, key.schedule, body={"by": actor, "reader": key.name})


def _jump(tx: Tx, key: ReaderKey, position: int) -> Reader:
    _move(tx, key, position, lost=0)
    return _described(tx, key.row)[0]
