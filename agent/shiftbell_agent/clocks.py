"""The host's clock: waiting for it precisely, and noticing when it jumps."""

import time

from shiftbell.clock import Clock
from shiftbell.times import SECOND, Millis

SMALLEST_STEP = 2 * SECOND
HEAD_START = 3  # a run is set up this long before it is due, so that only the spawn is left

_NANOS = 1_000_000
_SPIN_NANOS = 300_000


def block_until(moment: Millis) -> None:
    """Hold the event loop for what is left of a head start, on the real clock.

    The loop's own timers are a millisecond early or late, and a sleeping core is slow to wake.
    """
    left = min(moment * _NANOS - time.time_ns(), HEAD_START * _NANOS)
    end = time.monotonic_ns() + left
    if left > _SPIN_NANOS:
        time.sleep((left - _SPIN_NANOS) / 1e9)
    while time.monotonic_ns() < end:
        pass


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
