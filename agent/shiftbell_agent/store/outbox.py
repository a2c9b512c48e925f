"""The outbox's two lanes, as SQL. Everything here runs on the database's thread."""

import sqlite3
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from shiftbell.records import Chunk, Notice, Record
from shiftbell.times import Millis
from shiftbell_agent.store.schema import load_state, put_state, transaction

type Lane = Literal["records", "logs"]
LANES: tuple[Lane, ...] = ("records", "logs")

# Schedule, time, how many records or lines, and the item as the hub will get it.
type Row = tuple[str | None, Millis, int, bytes]

_encode = msgspec.msgpack.Encoder().encode


def row_of(item: Record | Notice | Chunk) -> Row:
    match item:
        case Record():
            return item.schedule, item.ended_at, 1, _encode(item)
        case Chunk():
            return item.schedule, item.last_time, item.lines, _encode(item)
        case Notice():
            return None, item.time, 1, _encode(item)


class Position(Struct, array_like=True):
    """Where a lane stands, in sequence numbers."""

    confirmed: int = 0  # the hub has everything through this
    forgotten: int = 0  # nothing through this is held any more
    taken: int = 0  # numbers through this are never used again, even if no row has them


class Page(NamedTuple):
    seqs: list[int]
    items: list[bytes]
    more: bool


def position_of(db: sqlite3.Connection, lane: Lane) -> Position:
    stored = load_state(db, "outbox").get(lane)
    return msgspec.msgpack.decode(stored, type=Position) if stored else Position()


def keep_position(db: sqlite3.Connection, lane: Lane, position: Position) -> None:
    put_state(db, "outbox", lane, _encode(position))


def confirm(db: sqlite3.Connection, lane: Lane, seq: int) -> None:
    position = position_of(db, lane)
    position.confirmed = seq
    keep_position(db, lane, position)


def highest(db: sqlite3.Connection, lane: Lane) -> int:
    position = position_of(db, lane)
    held: int = db.execute(f"SELECT max(seq) FROM {lane}").fetchone()[0] or 0
    return max(held, position.forgotten, position.taken)


def append(db: sqlite3.Connection, lane: Lane, rows: list[Row]) -> None:
    if rows:
        numbered = ((seq, *row) for seq, row in enumerate(rows, highest(db, lane) + 1))
        db.executemany(f"INSERT INTO {lane} VALUES (?, ?, ?, ?, ?)", numbered)


def read_page(db: sqlite3.Connection, lane: Lane, after: int, size: int, most: int) -> Page:
    """The next items, up to `size` bytes and `most` in number, but at least one."""
    seqs: list[int] = []
    items: list[bytes] = []
    cursor = db.execute(f"SELECT seq, item FROM {lane} WHERE seq > ? ORDER BY seq", (after,))
    for seq, item in cursor:
        size -= len(item)
        if (size < 0 and items) or len(items) == most:
            cursor.close()
            return Page(seqs, items, more=True)
        seqs.append(seq)
        items.append(item)
    return Page(seqs, items, more=False)


def item_at(db: sqlite3.Connection, lane: Lane, seq: int) -> bytes | None:
    row = db.execute(f"SELECT item FROM {lane} WHERE seq = ?", (seq,)).fetchone()
    return row[0] if row else None


def count_after(db: sqlite3.Connection, lane: Lane, after: int) -> int:
    """By the numbers at the ends where it can, as reading a million rows would hold up a claim."""
    first, last = db.execute(
        f"SELECT (SELECT min(seq) FROM {lane} WHERE seq > ?), (SELECT max(seq) FROM {lane})",
        (after,),
    ).fetchone()
    if first is None:
        return 0
    if first > position_of(db, lane).taken:  # numbers were skipped only up to there
        return int(last - first + 1)
    return int(db.execute(f"SELECT count(*) FROM {lane} WHERE seq > ?", (after,)).fetchone()[0])


def renumber(db: sqlite3.Connection, lane: Lane, past: int) -> None:
    """Move what is unconfirmed beyond numbers that the hub has seen on other items."""
    with transaction(db):
        position = position_of(db, lane)
        position.taken = max(past, highest(db, lane))
        db.execute(
            f"UPDATE {lane} SET seq = seq + ? WHERE seq > ?",
            (position.taken - position.confirmed, position.confirmed),
        )
        position.confirmed = past
        keep_position(db, lane, position)
