"""The host's clock: waiting for it precisely, and noticing when it jumps."""

import asyncio
import os
import time

from shiftbell.clock import Clock
from shiftbell.times import SECOND, Millis

SMALLEST_STEP = 2 * SECOND
_NANOS = 1_000_000


class PreciseClock(Clock):
    """The event loop's timers are a millisecond early or late; the kernel's are not."""

    async def sleep_until(self, moment: Millis) -> None:
        while (left := moment * _NANOS - time.time_ns()) > 0:
            if left > 2 * SECOND * _NANOS:
                await self.sleep(SECOND)
            else:
                await _sleep_precisely(left)


async def _sleep_precisely(nanoseconds: int) -> None:
    loop = asyncio.get_running_loop()
    rang = asyncio.Event()
    timer = os.timerfd_create(time.CLOCK_BOOTTIME, flags=os.TFD_NONBLOCK | os.TFD_CLOEXEC)
    try:
        os.timerfd_settime_ns(timer, initial=nanoseconds)
        loop.add_reader(timer, rang.set)
        await rang.wait()
    finally:
        loop.remove_reader(timer)
        os.close(timer)


class StepDetector:
    """Monotonic time stands still during a suspend, so that shows as a step forward."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._difference = clock.now() - clock.monotonic()

    def step(self) -> Millis:
        """How far the clock has jumped since the last call. Drift counts as 0."""
        before, self._difference = self._difference, self._clock.now() - self._clock.monotonic()
        step = self._difference - before
        return step if abs(step) >= SMALLEST_STEP else 0
