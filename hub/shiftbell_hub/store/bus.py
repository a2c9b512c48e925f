"""Wakes whoever waits for a topic. It carries no data: the store has that."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Published when this hub may have missed topics from another, so that anything may have changed.
RESYNC = "resync"


class Changes:
    def __init__(self) -> None:
        self._changed = asyncio.Event()

    def wake(self) -> None:
        self._changed.set()

    async def wait(self) -> None:
        """Return once something has changed since the watch began or this last returned."""
        await self._changed.wait()
        self._changed.clear()


class Bus:
    def __init__(self) -> None:
        self._watchers: defaultdict[str, set[Changes]] = defaultdict(set)
        self._callbacks: list[tuple[str, Callable[[str], object]]] = []

    @contextmanager
    def watch(self, *topics: str) -> Iterator[Changes]:
        changes = Changes()
        watched = {*topics, RESYNC}
        for topic in watched:
            self._watchers[topic].add(changes)
        try:
            yield changes
        finally:
            for topic in watched:
                self._watchers[topic].remove(changes)
                if not self._watchers[topic]:
                    del self._watchers[topic]

    def on(self, prefix: str, callback: Callable[[str], object]) -> None:
        """Call back with each topic that starts with the prefix."""
        self._callbacks.append((prefix, callback))

    def publish(self, topic: str) -> None:
        for prefix, callback in self._callbacks:
            if topic.startswith(prefix):
                callback(topic)
        for changes in self._watchers.get(topic, ()):
            changes.wake()
