"""A clock that stands still until a test moves it."""

import asyncio
from datetime import UTC, datetime

from shiftbell.clock import Clock
from shiftbell.times import to_millis

START = to_millis(datetime(2027, 1, 4, 12, tzinfo=UTC))


class ManualClock(Clock):
    def __init__(self, now=START):
        self._now = now
        self._monotonic = 1_000_000
        self._sleepers = set()

    def now(self):
        return self._now

    def monotonic(self):
        return self._monotonic

    def advance(self, span):
        """Let time pass, in one jump."""
        self._monotonic += span
        self.step(span)

    def step(self, span):
        """Set the wall clock forward or back, with no time passing."""
        self._now += span
        for sleeper in self._sleepers:
            sleeper.set()

    async def sleep(self, span):
        end = self._monotonic + span
        await self._until(lambda: self._monotonic >= end)

    async def sleep_until(self, moment):
        await self._until(lambda: self._now >= moment)

    async def _until(self, reached):
        moved = asyncio.Event()
        self._sleepers.add(moved)
        try:
            await asyncio.sleep(0)
            while not reached():
                moved.clear()
                await moved.wait()
        finally:
            self._sleepers.discard(moved)
