"""Lets open pages share their refreshes, so that a hundred cost about as much as one."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass
from math import inf
from time import monotonic
from typing import Any

from shiftbell_hub.hub import Hub

MOST_KEPT = 256
SHORTEST_REUSE_SECONDS = 0.5
LONGEST_REUSE_SECONDS = 5
# A result is reused for this many times as long as it took to make.
REUSE_RATIO = 20


@dataclass(slots=True)
class _Entry:
    task: asyncio.Task[Any]
    began: float
    good_until: float = inf

    def settle(self, task: asyncio.Task[Any]) -> None:
        now = monotonic()
        earned = max(SHORTEST_REUSE_SECONDS, REUSE_RATIO * (now - self.began))
        failed = task.cancelled() or task.exception()
        self.good_until = now if failed else now + min(earned, LONGEST_REUSE_SECONDS)


class Sharing:
    def __init__(self, hub: Hub) -> None:
        self._entries: dict[Hashable, _Entry] = {}

    def peek(self, key: Hashable) -> Any:
        """The answer that `get` would reuse without waiting, if there is one."""
        entry = self._entries.get(key)
        is_ready = entry and monotonic() < entry.good_until < inf
        return entry.task.result() if entry and is_ready else None

    async def get[T](
        self, key: Hashable, make: Callable[[], Coroutine[Any, Any, T]], *, reuse: bool
    ) -> T:
        """Without `reuse` it is made afresh and kept, so that no refresh shows anything older."""
        now = monotonic()
        entry = self._entries.get(key)
        if not (reuse and entry and now < entry.good_until):
            entry = _Entry(asyncio.create_task(make()), now)
            entry.task.add_done_callback(entry.settle)
            good = [each for each in self._entries.items() if now < each[1].good_until]
            self._entries = dict([*good[-MOST_KEPT:], (key, entry)])
        # Shielded, because others may be waiting for it when this visitor leaves.
        result: T = await asyncio.shield(entry.task)
        return result
