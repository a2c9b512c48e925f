"""Storing an agent's batches: the items and the marks in one transaction, or neither."""

import asyncio
from base64 import b64encode
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from time import monotonic
from typing import Annotated

import msgspec
from msgspec import Meta
from sqlalchemy import bindparam, select

from shiftbell.errors import ConflictError, InvalidError, ShiftbellError
from shiftbell.observing.stretches import trigger_in
from shiftbell.records import Chunk, Notice, Piece, Record, Withdrawal
from shiftbell.times import SECOND
from shiftbell.wire import codec
from shiftbell.wire.session import (
    MAX_BATCH_CHUNKS,
    MAX_BATCH_RECORDS,
    MAX_CHUNK_BYTES,
    Batch,
    Marks,
    Receipt,
    Time,
)
from shiftbell_hub.history.adding import add_chunks, add_records
from shiftbell_hub.history.overlaps import withdraw
from shiftbell_hub.hub import Hub
from shiftbell_hub.lead.successions import own_records
from shiftbell_hub.links import admission
from shiftbell_hub.links.admission import Session
from shiftbell_hub.links.gateway import AgentLink, Gateway
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.agents import agents

LIVE_BATCH_BYTES = 8 * 2**10  # a batch up to this, with no backlog behind it, never queues
MAX_MESSAGE_LENGTH = 2**16
MOST_REJECTIONS_TOLD = 10  # of one batch
REJECTED_BYTES_KEPT = 4096

type _Name = Annotated[str, Meta(max_length=512)]
type _Text = Annotated[str, Meta(max_length=MAX_MESSAGE_LENGTH)]
type _Small = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
type _Count = Annotated[int, Meta(ge=0, le=2**48)]


# The items again, with the bounds that the store relies on. The decoder checks them for free.
class _Record(Record, frozen=True, tag=0):
    run_id: _Name
    schedule: _Name
    version: _Name
    message: _Text
    ended_at: Time
    scheduled_at: Time | None = None
    started_at: Time | None = None
    exit_code: _Small | None = None
    attempts: _Small = 0
    ticks: _Count = 1
    last_tick: Time | None = None
    lines: _Count = 0


class _Withdrawal(Withdrawal, frozen=True):
    schedule: _Name
    after: Time
    through: Time
    cron: _Text | None
    every: Annotated[int, Meta(ge=1, le=2**48)] | None
    timezone: _Name


class _Notice(Notice, frozen=True, tag=1):
    time: Time
    message: _Text
    withdrawal: _Withdrawal | None = None


class _Chunk(Chunk, frozen=True):
    run_id: _Name
    schedule: _Name
    first_time: Time
    last_time: Time
    first_line: _Count


class _Piece(Piece, frozen=True):
    time: Time


_RECORD: msgspec.msgpack.Decoder[_Record | _Notice] = msgspec.msgpack.Decoder(_Record | _Notice)
_CHUNK = msgspec.msgpack.Decoder(_Chunk)
_PIECES = msgspec.msgpack.Decoder(list[_Piece])
_MARKS = select(agents.c.marks).where(
    agents.c.identity == bindparam("identity"), agents.c.link_id == bindparam("link_id")
)


@dataclass(slots=True)
class Contents:
    records: list[Record | Notice] = field(default_factory=list)
    chunks: list[Chunk] = field(default_factory=list)
    rejected: list[tuple[str, bytes]] = field(default_factory=list)  # why, and the item


def open_batch(batch: Batch) -> Contents:
    """Decode and check each item. One that fails is set aside, and holds up no other."""
    contents = Contents()

    def check[T](
        kind: str, items: list[bytes], decode: Callable[[bytes], T], good: list[T]
    ) -> None:
        for item in items:
            try:
                good.append(decode(item))
            except (ValueError, RecursionError, ShiftbellError) as error:
                why = f"The hub cannot store a {kind}, and has set it aside: {str(error)[:200]}"
                contents.rejected.append((why, item[:REJECTED_BYTES_KEPT]))

    records = codec.unpack_items(batch.records, MAX_BATCH_RECORDS)
    chunks = codec.unpack_items(batch.logs, MAX_BATCH_CHUNKS)
    check("record", records, _record_from, contents.records)
    check("chunk of output", chunks, _chunk_from, contents.chunks)
    return contents


def _record_from(item: bytes) -> Record | Notice:
    record = _RECORD.decode(item)
    if type(record) is _Record and (
        "\0" in record.run_id or "\0" in record.schedule or "\0" in record.version
    ):
        raise InvalidError("A name holds a NUL.")
    if type(record) is _Notice and (withdrawal := record.withdrawal):
        if "\0" in withdrawal.schedule:
            raise InvalidError("A name holds a NUL.")
        trigger_in(withdrawal)  # here, where times that cannot be read hold up no other item
    return record


def _chunk_from(item: bytes) -> Chunk:
    chunk = _CHUNK.decode(item)
    if "\0" in chunk.run_id or "\0" in chunk.schedule:
        raise InvalidError("A name holds a NUL.")
    pieces = _PIECES.decode(codec.decompress(chunk.data, MAX_CHUNK_BYTES))
    if sum([piece.text.count(b"\n") for piece in pieces]) != chunk.lines:
        raise InvalidError("It miscounts its lines.")
    return chunk


def store_batch(tx: Tx, session: Session, batch: Batch, contents: Contents) -> Marks:
    """Gives the marks. A batch that does not start at them, such as a repeat, changes nothing."""
    row = tx.execute(_MARKS, {"identity": session.identity, "link_id": session.link_id}).first()
    if row is None:
        raise ConflictError("Its link has closed.")
    marks = admission.marks_from(row.marks)
    if marks != batch.after:
        return marks

    add_chunks(tx, session.env, session.name, contents.chunks)
    records: list[Record] = []
    for item in contents.records:
        if isinstance(item, Record):
            records.append(item)
        else:
            _store_records(tx, session, records)
            records = []
            if item.withdrawal:
                withdraw(tx, session.env, session.name, item.withdrawal)
            admission.add_agent_event(
                tx, session.env, session.name, item.kind, item.message, noticed_at=item.time
            )
    _store_records(tx, session, records)
    for why, rejected in contents.rejected[:MOST_REJECTIONS_TOLD]:
        body = {"item": b64encode(rejected).decode(), "in_batch": len(contents.rejected)}
        admission.add_agent_event(tx, session.env, session.name, "rejected", why, **body)

    marks_now = msgspec.msgpack.encode(batch.through)
    admission.update_if_current(
        tx, session, {"marks": marks_now, "backlog": batch.backlog, "last_contact": tx.now}
    )
    return batch.through


def _store_records(tx: Tx, session: Session, records: list[Record]) -> None:
    add_records(tx, session.env, session.name, own_records(tx, session.env, session.name, records))


class Ingest:
    """Big batches take turns, so that however many agents return, a live one waits for two."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._busy: set[AgentLink] = set()
        self._backlogs = asyncio.Lock()
        self._floods = asyncio.Lock()

    def receive(self, link: AgentLink, batch: Batch) -> None:
        """Store it apart from the link's other messages, which must not wait for it."""
        if link in self._busy:
            raise InvalidError("A batch came before the last one was answered.")
        self._busy.add(link)
        self._hub.part(Gateway).spawn(self._store(link, batch))

    def _turn(self, batch: Batch) -> AbstractAsyncContextManager[None]:
        if batch.backlog:
            return self._backlogs
        is_live = len(batch.records) + len(batch.logs) <= LIVE_BATCH_BYTES
        return nullcontext() if is_live else self._floods

    async def _store(self, link: AgentLink, batch: Batch) -> None:
        arrived = monotonic()
        try:
            async with self._turn(batch):
                if link.closed.is_set():
                    return
                contents = await asyncio.to_thread(open_batch, batch)
                marks = await self._hub.db.write(store_batch, link.session, batch, contents)
            rejections = tuple(why for why, _ in contents.rejected[:MOST_REJECTIONS_TOLD])
            link.send(Receipt(marks, round((monotonic() - arrived) * SECOND), rejections))
        except Exception as error:  # noqa: BLE001 - the agent keeps the batch, and is told why
            link.end(self._hub.part(Gateway).explained(error))
        finally:
            self._busy.discard(link)
