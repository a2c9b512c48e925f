"""How much of a wait was this process's own doing, as when it is starved of CPU."""

import asyncio
from time import monotonic
from typing import Self

PROBE_SECONDS = 0.1
TURNS_IN_A_ROUND_TRIP = 6  # of the event loop, to send a message and to take in its answer


class Lag:
    """Inside `with`, it notes how late the event loop runs a timer."""

    _total = _worst = _due = 0.0

    def __enter__(self) -> Self:
        self._total = self._worst = 0.0
        self._arm()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()

    @property
    def seconds(self) -> float:
        """A busy loop is late all the time, but holds one answer up for only a few turns."""
        late = self._late()
        return min(self._total + late, TURNS_IN_A_ROUND_TRIP * max(self._worst, late))

    def _arm(self) -> None:
        self._due = monotonic() + PROBE_SECONDS
        self._timer = asyncio.get_running_loop().call_later(PROBE_SECONDS, self._note)

    def _note(self) -> None:
        late = self._late()
        self._total, self._worst = self._total + late, max(self._worst, late)
        self._arm()

    def _late(self) -> float:
        return max(monotonic() - self._due, 0)
