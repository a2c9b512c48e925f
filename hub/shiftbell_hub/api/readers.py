"""Readers."""

import asyncio
from contextlib import suppress

from shiftbell.api.readers import (
    Acknowledge,
    Batch,
    Entry,
    ListReaders,
    Reader,
    ReadRecords,
    RemoveReader,
    RewindReader,
    SkipReader,
)
from shiftbell.observing.views import millis, run_record
from shiftbell_hub.access.tokens import Caller
from shiftbell_hub.endpoints import serves
from shiftbell_hub.history import readers
from shiftbell_hub.history.readers import ReaderKey
from shiftbell_hub.hub import Hub
from shiftbell_hub.observing.scope import environments_with


def _key(
    request: ReadRecords | Acknowledge | SkipReader | RewindReader | RemoveReader,
) -> ReaderKey:
    return ReaderKey(request.env, request.schedule, request.reader)


async def _open(hub: Hub, key: ReaderKey) -> None:
    if not await hub.db.read(readers.exists, key):
        await hub.db.read(environments_with, key.env, key.schedule)
        await hub.db.write(readers.open_reader, key)


@serves(ListReaders)
async def list_readers(hub: Hub, caller: Caller, request: ListReaders) -> list[Reader]:
    return await hub.db.read(readers.listed, request.env, request.schedule)


@serves(ReadRecords)
async def read_records(hub: Hub, caller: Caller, request: ReadRecords) -> Batch:
    key = _key(request)
    await _open(hub, key)
    with hub.bus.watch(f"events:{key.env}") as changes:
        unread = await hub.db.read(readers.read, key, request.limit)
        with suppress(TimeoutError):
            async with asyncio.timeout(request.wait_seconds):
                while not unread.records and not unread.lost:
                    await changes.wait()
                    unread = await hub.db.read(readers.read, key, request.limit)
    entries = [
        Entry(seq, run_record(record, env, agent)) for seq, env, agent, record in unread.records
    ]
    return Batch(unread.position, unread.lost, entries)


@serves(Acknowledge)
async def acknowledge(hub: Hub, caller: Caller, request: Acknowledge) -> bool:
    return await hub.db.write(
        readers.acknowledge, _key(request), request.position, request.through, request.lost
    )


@serves(SkipReader)
async def skip_reader(hub: Hub, caller: Caller, request: SkipReader) -> Reader:
    await _open(hub, _key(request))
    return await hub.db.write(readers.skip, _key(request), request.count, caller.name)


@serves(RewindReader)
async def rewind_reader(hub: Hub, caller: Caller, request: RewindReader) -> Reader:
    since = millis(request.since)
    return await hub.db.write(readers.rewind, _key(request), request.count, since, caller.name)


@serves(RemoveReader)
async def remove_reader(hub: Hub, caller: Caller, request: RemoveReader) -> None:
    await hub.db.write(readers.remove, _key(request), caller.name)
