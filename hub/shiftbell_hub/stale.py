"""The environments that a loop must look at again. Many changes cost one look."""

import asyncio
from collections.abc import Awaitable, Callable

from shiftbell.times import Millis
from shiftbell_hub.environments import environment_names
from shiftbell_hub.hub import Hub
from shiftbell_hub.store.bus import RESYNC


class Stale:
    def __init__(self, hub: Hub, *prefixes: str) -> None:
        """Each topic that is a prefix and an environment's name makes that one stale."""
        self._hub = hub
        self._envs: set[str] = set()
        self._all = True
        self._woken = asyncio.Event()
        self._timers: dict[str, asyncio.Task[None]] = {}
        for prefix in prefixes:
            hub.bus.on(prefix, lambda topic: self.add(topic.partition(":")[2]))
        hub.bus.on(RESYNC, self._add_all)

    def add(self, env: str) -> None:
        self._envs.add(env)
        self._woken.set()

    async def serve(self, look: Callable[[str], Awaitable[Millis | None]]) -> None:
        """Call `look` for each stale environment, and again at the time that it gives, if any.

        All are stale at first, so that a loop which starts again after an error misses nothing.
        """
        self._all = True
        try:
            while True:
                self._woken.clear()
                if self._all:
                    self._all = False
                    self._envs.update(await self._hub.db.read(environment_names))
                for env in list(self._envs):
                    self._envs.remove(env)
                    if timer := self._timers.pop(env, None):
                        timer.cancel()
                    if (again := await look(env)) is not None:
                        self._timers[env] = asyncio.create_task(self._add_at(env, again))
                await self._woken.wait()
        finally:
            while self._timers:
                self._timers.popitem()[1].cancel()

    async def _add_at(self, env: str, time: Millis) -> None:
        await self._hub.clock.sleep_until(time)
        self.add(env)

    def _add_all(self, _topic: str) -> None:
        self._all = True
        self._woken.set()
