"""Status, metrics, events, lines, `why` and readers."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from shiftbell.api.base import Feed
from shiftbell.api.observing import (
    Event,
    Events,
    GetRun,
    Line,
    ListSchedules,
    Logs,
    Metrics,
    RunLines,
    RunRecord,
    Status,
    Why,
)
from shiftbell.api.readers import (
    LONGEST_WAIT_SECONDS,
    Acknowledge,
    ListReaders,
    ReadRecords,
    RemoveReader,
    RewindReader,
    SkipReader,
)
from shiftbell.api.timeline import Timeline
from shiftbell.errors import NotFoundError, UnavailableError
from shiftbell_hubclient.transport import Transport, feed, method

RETRY_SECONDS = 1


@dataclass
class Delivery:
    """One record from a reader. It comes again unless it, or a later one, is acknowledged."""

    seq: int
    record: RunRecord
    lost: int  # how many records before this one the budget removed unread
    _acknowledge: Callable[[Delivery], Awaitable[None]] = field(repr=False)

    async def acknowledge(self) -> None:
        await self._acknowledge(self)


class Observing(Transport):
    status = method(Status)
    metrics = method(Metrics)
    list_schedules = method(ListSchedules)
    events = feed(Events)
    logs = feed(Logs)
    get_run = method(GetRun)
    run_lines = method(RunLines)
    why = method(Why)
    timeline = method(Timeline)
    list_readers = method(ListReaders)
    read_records = method(ReadRecords)
    acknowledge = method(Acknowledge)
    skip_reader = method(SkipReader)
    rewind_reader = method(RewindReader)
    remove_reader = method(RemoveReader)

    async def follow[Item: (Event, Line)](
        self,
        request: Feed[Item],
        on_outage: Callable[[UnavailableError | None], object] | None = None,
    ) -> AsyncGenerator[list[Item]]:
        """Follow `Events` or `Logs`, with no gap and no repeat however often the hub goes away.

        `on_outage` is called with the error when it goes, and with None when it is back.
        """
        wanted: Any = request
        position = await self._newest_seq(wanted)
        with suppress(NotFoundError):  # what is followed may be yet to come
            past = replace(wanted, follow=False, before=position + 1)
            async with aclosing(self.batches(past)) as batches:
                async for batch in batches:
                    yield batch
        position = max(position, wanted.after or 0)
        while True:
            try:
                rest = replace(wanted, follow=True, after=position, last=None)
                async with aclosing(self.batches(rest)) as batches:
                    async for batch in batches:
                        position = batch[-1].seq
                        yield batch
                return
            except UnavailableError as error:
                if on_outage:
                    on_outage(error)
            await asyncio.sleep(RETRY_SECONDS)
            # A hub that was restored from a backup uses some numbers again.
            position = min(position, await _patiently(lambda: self._newest_seq(wanted)))
            if on_outage:
                on_outage(None)

    async def _newest_seq(self, like: Events | Logs) -> int:
        newest: Any = type(like)(env=like.env, last=1)
        return max([item.seq async for batch in self.batches(newest) for item in batch], default=0)

    async def follow_reader(self, reader: str, schedule: str, env: str) -> AsyncGenerator[Delivery]:
        """Every record of a schedule, at least once and in the order stored, for ever.

        Once the hub has answered, this waits out any time that it is away.
        """
        request = ReadRecords(reader, schedule, env)
        batch = await self.call(request)
        request.wait_seconds = LONGEST_WAIT_SECONDS
        while True:
            progress = _Progress(self, request, batch.position, batch.lost)
            for entry in batch.entries:
                lost = batch.lost if entry is batch.entries[0] else 0
                yield Delivery(entry.seq, entry.record, lost, progress.acknowledge)
                if progress.moved_by_another:
                    break
            # A program that acknowledges nothing gets the same records again, but not in a spin.
            if progress.position == batch.position and (batch.entries or batch.lost):
                await asyncio.sleep(RETRY_SECONDS)
            batch = await _patiently(lambda: self.call(request))


@dataclass
class _Progress:
    """Where a reader stands within one batch."""

    client: Observing
    request: ReadRecords
    position: int
    lost: int
    moved_by_another: bool = False

    async def acknowledge(self, delivery: Delivery) -> None:
        if delivery.seq <= self.position:
            return
        read = self.request
        request = Acknowledge(
            read.reader, read.schedule, read.env, self.position, delivery.seq, self.lost
        )
        if await _patiently(lambda: self.client.call(request)):
            self.position, self.lost = delivery.seq, 0
        else:
            self.moved_by_another = True


async def _patiently[T](call: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await call()
        except UnavailableError:
            await asyncio.sleep(RETRY_SECONDS)
