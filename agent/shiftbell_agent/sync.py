"""Sending the outbox to the hub, oldest first. Only the hub's own mark confirms anything."""

import asyncio
from contextlib import suppress
from time import monotonic

from shiftbell.clock import Clock
from shiftbell.times import SECOND
from shiftbell.wire.session import Marks, Receipt
from shiftbell_agent import batches
from shiftbell_agent.batches import Load
from shiftbell_agent.lag import Lag
from shiftbell_agent.link import Link
from shiftbell_agent.store import Store, StoreError, outbox

DRAIN_SECONDS = 5
STORE_RETRY_SECONDS = 5


class Sync:
    def __init__(self, store: Store, link: Link, clock: Clock) -> None:
        self._store = store
        self._link = link
        self._clock = clock
        self._marks = Marks()
        self._must_resume = False
        self._size = batches.FIRST_BATCH
        self._backlog_offset = 0
        self._receipt: asyncio.Future[tuple[Receipt, float] | None] | None = None
        self._lag = Lag()
        self._work = asyncio.Event()
        self._idle = asyncio.Event()
        store.on_change(self._wake)
        link.on_connect(lambda: self._go_on_from(link.marks))
        link.on_disconnect(lambda: self._answer(None))
        link.on(Receipt, lambda receipt: self._answer((receipt, monotonic() - self._lag.seconds)))

    @property
    def backlog(self) -> int:
        """How many records the hub has yet to confirm."""
        return max(self._store.records_added + self._backlog_offset, 0)

    async def start(self) -> None:
        position = await self._store.run(outbox.position_of, "records")
        await self._count_backlog(position.confirmed)

    async def run(self) -> None:
        while True:
            if not self._work.is_set():
                self._idle.set()
            await self._work.wait()
            self._work.clear()
            try:
                await self._flush()
            except StoreError:
                await asyncio.sleep(STORE_RETRY_SECONDS)
                self._go_on_from(self._marks)

    async def drain(self) -> None:
        """Give the last records a moment to leave. What stays is sent after the next start."""
        self._store.report_loss()
        with suppress(StoreError, TimeoutError):
            await self._store.commit()
            async with asyncio.timeout(DRAIN_SECONDS):
                while self._link.connected and not self._idle.is_set():
                    await self._idle.wait()

    def _wake(self) -> None:
        if self._link.connected:
            self._idle.clear()
            self._work.set()

    def _go_on_from(self, marks: Marks) -> None:
        self._marks, self._must_resume = marks, True
        self._wake()

    def _answer(self, answer: tuple[Receipt, float] | None) -> None:
        if self._receipt and not self._receipt.done():
            self._receipt.set_result(answer)

    async def _flush(self) -> None:
        resuming, self._must_resume = self._must_resume, False
        announced = self.backlog
        if resuming:
            await self._resume(self._marks)
        load = await self._prepare(self._marks)
        if resuming and announced and load is None:
            load = batches.empty(self._marks)  # corrects the backlog that the greeting gave
        while load and self._link.connected and not self._must_resume:
            load = await self._send(load)
        if self.backlog:  # records may have come, or been lost to the budget or to damage
            await self._count_backlog(self._marks.records.seq)

    async def _resume(self, marks: Marks) -> None:
        self._store.report_loss()
        with suppress(StoreError):  # what is stored can be sent even while nothing can be added
            await self._store.commit()
        for lane, mark in zip(outbox.LANES, (marks.records, marks.logs), strict=True):
            if notice := await self._store.run(batches.reconcile, lane, mark, self._clock.now()):
                self._link.say(notice.message, "warning")
                self._store.add(notice)
        self._confirm(marks)
        await self._count_backlog(marks.records.seq)

    async def _prepare(self, after: Marks, in_flight: int = 0) -> Load | None:
        return await self._store.run(batches.prepare, after, self._size, self.backlog - in_flight)

    async def _send(self, load: Load) -> Load | None:
        """Send one batch, and give the next, which is made while this one travels."""
        self._receipt = asyncio.get_running_loop().create_future()
        sent_at, size = monotonic(), self._size
        # Smaller batches help a slow link, but leave a slow agent further behind.
        with self._lag:
            self._link.send(load.batch)
            following = await self._prepare(load.batch.through, load.records) if load.more else None
            answer = await self._receipt
        if answer is None:
            self._size = max(min(size // 2, batches.FIRST_BATCH), batches.SMALLEST_BATCH)
            return None
        receipt, answered_at = answer
        if self._must_resume:
            return None  # a new link has opened since, with marks of its own
        if receipt.marks != load.batch.through:
            self._go_on_from(receipt.marks)
            return None

        for rejection in receipt.rejections:
            self._link.say(rejection, "error")
        self._marks = receipt.marks
        self._confirm(receipt.marks)
        self._backlog_offset -= load.records
        took = answered_at - sent_at - receipt.held / SECOND
        self._size = batches.next_size(size, took, was_full=load.more)
        if load.more and self._size < size:
            return await self._prepare(self._marks)
        return following

    def _confirm(self, marks: Marks) -> None:
        self._store.confirm("records", marks.records.seq)
        self._store.confirm("logs", batches.whole_through(marks.logs))

    async def _count_backlog(self, after: int) -> None:
        waiting = await self._store.run(outbox.count_after, "records", after)
        self._backlog_offset = waiting - self._store.records_added
