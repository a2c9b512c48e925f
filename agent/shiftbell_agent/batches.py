"""Cutting the outbox into batches, and finding the place to go on from."""

import sqlite3
from compression import zstd
from typing import NamedTuple
from zlib import crc32

import msgspec

from shiftbell.records import Chunk, Notice, Piece, pack, unpack
from shiftbell.times import Millis
from shiftbell.wire.codec import pack_items
from shiftbell.wire.session import MAX_BATCH_CHUNKS, MAX_BATCH_RECORDS, Batch, Mark, Marks
from shiftbell_agent.store import outbox
from shiftbell_agent.store.outbox import Lane

SMALLEST_BATCH = 2**10
FIRST_BATCH = 16 * 2**10
LARGEST_BATCH = 2**20
# Only a damaged item is longer. It is cut short, for the hub to reject and report.
LONGEST_ITEM = 2 * 2**20

# Seconds on the link. Every other message may have to wait this long behind a batch.
QUICK, SLOW = 0.25, 1.5


class Load(NamedTuple):
    batch: Batch
    records: int
    more: bool  # whether anything waits behind it


def next_size(size: int, took: float, was_full: bool) -> int:
    """Fit batches to the link."""
    if took > SLOW:
        return max(size // 2, SMALLEST_BATCH)
    if was_full and took < SLOW / 2:
        return min(size * (4 if took < QUICK else 2), LARGEST_BATCH)
    return size


def whole_through(mark: Mark) -> int:
    return mark.seq - 1 if mark.lines_left else mark.seq


def prepare(db: sqlite3.Connection, after: Marks, size: int, backlog: int) -> Load | None:
    """Records first; output gets the room that they leave."""
    records = outbox.read_page(db, "records", after.records.seq, size, MAX_BATCH_RECORDS)
    room = max(size - sum(map(len, records.items)), SMALLEST_BATCH)
    chunks, logs_mark, more = (
        ([], after.logs, True) if records.more else _next_logs(db, after.logs, room)
    )
    if not records.items and not chunks:
        return None
    records_mark = _mark_of(records) if records.items else after.records
    batch = Batch(
        after,
        Marks(records_mark, logs_mark),
        _pack(records.items),
        _pack(chunks),
        backlog=max(backlog - len(records.items), 1) if records.more else 0,
    )
    return Load(batch, len(records.items), more)


def empty(marks: Marks) -> Load:
    return Load(Batch(marks, marks, _pack([]), _pack([]), backlog=0), records=0, more=False)


def _pack(items: list[bytes]) -> bytes:
    return pack_items(items if len(items) != 1 else [items[0][:LONGEST_ITEM]])


def _mark_of(page: outbox.Page, lines_left: int = 0) -> Mark:
    return Mark(page.seqs[-1], crc32(page.items[-1]), lines_left)


def _next_logs(db: sqlite3.Connection, after: Mark, room: int) -> tuple[list[bytes], Mark, bool]:
    most = 1 if after.lines_left else MAX_BATCH_CHUNKS
    page = outbox.read_page(db, "logs", whole_through(after), room, most)
    if not page.items:
        return [], after, False
    item, resuming = page.items[0], page.seqs[0] == after.seq
    if resuming or len(item) > room:
        try:
            item, lines_left = _slice(item, after.lines_left if resuming else None, room)
        except ValueError, zstd.ZstdError:
            lines_left = 0  # damaged: the hub rejects it whole
        return [item], _mark_of(page, lines_left), page.more or lines_left > 0
    return page.items, _mark_of(page), page.more


def _slice(item: bytes, lines_left: int | None, room: int) -> tuple[bytes, int]:
    """As many of a chunk's unsent lines as should fit, and how many then remain."""
    chunk = msgspec.msgpack.decode(item, type=Chunk)
    start = 0 if lines_left is None else chunk.lines - lines_left
    end = min(start + max(chunk.lines * room // len(item), 1), chunk.lines)
    pieces, seen = [], 0
    for piece in unpack(chunk.data):
        lines = piece.text.split(b"\n")[:-1]
        if wanted := lines[max(start - seen, 0) : max(end - seen, 0)]:
            pieces.append(Piece(piece.time, piece.stream, b"\n".join(wanted) + b"\n"))
        seen += len(lines)
    if seen != chunk.lines or not pieces:
        raise ValueError("The chunk miscounts its lines.")
    part = msgspec.structs.replace(
        chunk,
        first_time=pieces[0].time,
        last_time=pieces[-1].time,
        first_line=chunk.first_line + start,
        lines=end - start,
        data=pack(pieces),
    )
    return msgspec.msgpack.encode(part), chunk.lines - end


def reconcile(db: sqlite3.Connection, lane: Lane, mark: Mark, now: Millis) -> Notice | None:
    """Make the outbox fit the hub's mark, and say so if either end has gone back in time."""
    position = outbox.position_of(db, lane)
    if mark.seq < min(position.confirmed, position.forgotten):
        return Notice(
            "dropped",
            now,
            f"The hub has lost {lane} that it had confirmed, as after a restore. This agent sends "
            "again what it still holds, but has already dropped the oldest of them.",
        )
    if mark.seq > position.confirmed and not _is_ours(db, lane, mark):
        outbox.renumber(db, lane, past=mark.seq)
        return Notice(
            "damaged",
            now,
            f"The hub has {lane} from this agent that the agent does not know of, so its state "
            "folder was rolled back or copied. Some may now arrive twice.",
        )
    return None


def _is_ours(db: sqlite3.Connection, lane: Lane, mark: Mark) -> bool:
    item = outbox.item_at(db, lane, mark.seq)
    return mark.seq <= outbox.highest(db, lane) if item is None else crc32(item) == mark.checksum
