"""Where time comes from. Everything takes a clock, so that tests can pass time in."""

import asyncio
import time

from shiftbell.times import SECOND, Millis


class Clock:
    def now(self) -> Millis:
        """Wall time, which may step either way."""
        return time.time_ns() // 1_000_000

    def monotonic(self) -> Millis:
        """For measuring spans. It never steps."""
        return time.monotonic_ns() // 1_000_000

    async def sleep(self, span: Millis) -> None:
        await asyncio.sleep(span / SECOND)

    async def sleep_until(self, moment: Millis) -> None:
        """Wait for a wall time. It never returns early, and notices a step within a second."""
        while (left := moment - self.now()) > 0:
            await self.sleep(min(left, SECOND))
