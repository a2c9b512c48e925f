"""Keeping the store within its budget, and alive on a full disk."""

import os
import sqlite3
from pathlib import Path

import msgspec
from msgspec import Struct

from shiftbell.records import Notice
from shiftbell.times import Millis, format_time
from shiftbell_agent.store import outbox
from shiftbell_agent.store.outbox import Lane
from shiftbell_agent.store.schema import PAGE_SIZE, load_state, put_state, transaction

MIB = 2**20
DEFAULT_MAX_DISK = 512 * MIB
SMALLEST_MAX_DISK = MIB

# What is given up for room, in order: the lane, and whether the hub has confirmed it.
SHEDDING_ORDER: tuple[tuple[Lane, bool], ...] = (
    ("logs", True),
    ("records", True),
    ("logs", False),
    ("records", False),
)


class Loss(Struct, array_like=True):
    """What was dropped before the hub had it, since the last notice."""

    records: int = 0
    lines: int = 0
    first_time: Millis | None = None
    last_time: Millis = 0

    def add(self, lane: Lane, count: int, time: Millis) -> None:
        if lane == "records":
            self.records += count
        else:
            self.lines += count
        self.first_time = time if self.first_time is None else min(self.first_time, time)
        self.last_time = max(self.last_time, time)

    def notice(self, now: Millis) -> Notice:
        lost = {"records": self.records, "lines of output": self.lines}
        what = " and ".join(f"{count:,} {name}" for name, count in lost.items() if count)
        return Notice(
            "dropped",
            now,
            f"For want of room, {what or 'some output'} from {format_time(self.first_time or 0)} "
            f"to {format_time(self.last_time)} were dropped before a hub had them. "
            "Free some disk, or raise --max-disk.",
        )


def loss_of(db: sqlite3.Connection) -> Loss:
    stored = load_state(db, "outbox").get("loss")
    return msgspec.msgpack.decode(stored, type=Loss) if stored else Loss()


def keep_loss(db: sqlite3.Connection, loss: Loss | None) -> None:
    put_state(db, "outbox", "loss", msgspec.msgpack.encode(loss) if loss else None)


def used_bytes(db: sqlite3.Connection) -> int:
    pages: int = db.execute("PRAGMA page_count").fetchone()[0]
    free: int = db.execute("PRAGMA freelist_count").fetchone()[0]
    return (pages - free) * PAGE_SIZE


class Budget:
    """Shares `max_disk` between the database, its journal and a reserve for a full disk."""

    def __init__(self, folder: Path, max_disk: int) -> None:
        self.max_disk = max_disk
        # The unit of shedding, of back-pressure and of the journal. Small, so no tick waits long.
        self.step = min(max_disk // 32, MIB)
        self.disk_is_full = False
        self.limit = self._usual_limit = max_disk - 8 * self.step
        self._reserve = folder / "reserve"
        self._reserve_size = 4 * self.step

    def check_disk(self, db: sqlite3.Connection) -> None:
        """The disk counts as full until there is plenty of room for the reserve."""
        if self._claim_reserve():
            self.disk_is_full, self.limit = False, self._usual_limit
            db.execute(f"PRAGMA wal_autocheckpoint = {self.step // PAGE_SIZE}")
            db.execute(f"PRAGMA journal_size_limit = {2 * self.step}")
        elif not self.disk_is_full:
            self.meet_full_disk(db)

    def make_room(self, db: sqlite3.Connection, wanted: int) -> bool:
        """Shed until `wanted` more bytes fit. Says whether anything unconfirmed was lost."""
        lost = False
        for lane, confirmed in SHEDDING_ORDER:
            if lane == "records" and not confirmed:
                if self.disk_is_full:
                    break  # the disk may clear; until then, commits fail and nothing starts
                wanted = 0  # never a record for a log
            while used_bytes(db) + wanted > self.limit and self._shed(db, lane, confirmed):
                lost = lost or not confirmed
        return lost

    def _shed(self, db: sqlite3.Connection, lane: Lane, confirmed: bool) -> bool:
        """Delete one step of a lane's oldest rows, if it has any of this kind."""
        position = outbox.position_of(db, lane)
        through = position.confirmed if confirmed else outbox.highest(db, lane)
        loss, freed = loss_of(db), 0
        rows = db.execute(
            f"SELECT seq, time, count, length(item) FROM {lane} WHERE seq <= ? ORDER BY seq",
            (through,),
        )
        for seq, time, count, size in rows:
            position.forgotten = seq
            loss.add(lane, count, time)
            if (freed := freed + size) >= self.step // 2:
                break
        rows.close()
        if freed:
            with transaction(db):
                db.execute(f"DELETE FROM {lane} WHERE seq <= ?", (position.forgotten,))
                outbox.keep_position(db, lane, position)
                if not confirmed:
                    keep_loss(db, loss)
        return freed > 0

    def give_up_reserve(self) -> None:
        self._reserve.unlink(missing_ok=True)

    def meet_full_disk(self, db: sqlite3.Connection) -> None:
        """Live within the room that the database and its journal already have."""
        self.give_up_reserve()  # even deleting takes room
        self.disk_is_full = True
        self.limit = min(self.limit, used_bytes(db) - self.step // 2)
        db.execute("PRAGMA wal_autocheckpoint = 1")
        db.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def _claim_reserve(self) -> bool:
        try:
            if self._reserve.exists() and self._reserve.stat().st_size == self._reserve_size:
                return True
            disk = os.statvfs(self._reserve.parent)
            if disk.f_bavail * disk.f_frsize < 2 * self._reserve_size:
                return False
            self._reserve.touch(mode=0o600)
            with self._reserve.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, self._reserve_size)
        except OSError:
            self.give_up_reserve()
            return False
        return True
