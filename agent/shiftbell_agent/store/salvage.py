"""Replacing a damaged database with what can still be read of it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from shiftbell.private_files import sync
from shiftbell.records import Notice
from shiftbell.times import Millis
from shiftbell_agent.store import outbox
from shiftbell_agent.store.outbox import LANES, Lane
from shiftbell_agent.store.schema import connect, connect_read_only, put_state, transaction

# The last rows may be unreadable, and their numbers must not be used again.
NUMBERS_SKIPPED = 2**32


def salvage(path: Path, now: Millis) -> Notice:
    """Set the file aside and put a sound one in its place. A crash leaves one or the other."""
    draft, damaged = path.with_suffix(".new"), path.with_suffix(".damaged")
    for leftover in (*_files(draft), *_files(damaged)):
        leftover.unlink(missing_ok=True)

    with closing(connect_read_only(path)) as old, closing(connect(draft)) as new, transaction(new):
        for row in _readable_state(old):
            put_state(new, *row)
        for lane in LANES:
            new.executemany(
                f"INSERT OR IGNORE INTO {lane} VALUES (?, ?, ?, ?, ?)", _readable_rows(old, lane)
            )
            position = outbox.position_of(new, lane)
            position.taken = outbox.highest(new, lane) + NUMBERS_SKIPPED
            outbox.keep_position(new, lane, position)
        notice = Notice(
            "damaged",
            now,
            f"The agent's database was damaged and is set aside as {damaged}. "
            f"{outbox.count_after(new, 'records', 0):,} records were saved from it; records and "
            "output on its damaged pages are lost. Check the disk.",
        )
        outbox.append(new, "records", [outbox.row_of(notice)])

    damaged.hardlink_to(path)
    for source, target in zip(_files(path)[1:], _files(damaged)[1:], strict=True):
        with suppress(FileNotFoundError):
            source.replace(target)
    draft.replace(path)
    sync(path.parent)
    return notice


def _files(path: Path) -> list[Path]:
    return [path.with_name(path.name + ending) for ending in ("", "-wal", "-shm")]


def _readable_state(db: sqlite3.Connection) -> Iterator[Any]:
    """Read from both ends toward the damage."""
    for order in ("kind, key", "kind DESC, key DESC"):
        with suppress(sqlite3.DatabaseError):
            yield from db.execute(f"SELECT kind, key, value FROM state ORDER BY {order}")


def _readable_rows(db: sqlite3.Connection, lane: Lane) -> Iterator[Any]:
    """Read forward, leaping ever further over damage, then back to where it ends."""
    after, leap = 0, 0
    while leap < 2**62:
        start = after + leap
        try:
            for row in db.execute(f"SELECT * FROM {lane} WHERE seq > ? ORDER BY seq", (start,)):
                if leap:
                    yield from _rows_backward(db, lane, after, start)
                yield row
                after, leap = row[0], 0
        except sqlite3.DatabaseError:
            leap = 2 * leap or 1
        else:
            yield from _rows_backward(db, lane, after, start)
            return


def _rows_backward(db: sqlite3.Connection, lane: Lane, after: int, through: int) -> Iterator[Any]:
    with suppress(sqlite3.DatabaseError):
        yield from db.execute(
            f"SELECT * FROM {lane} WHERE seq > ? AND seq <= ? ORDER BY seq DESC", (after, through)
        )
