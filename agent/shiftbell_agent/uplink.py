"""An outbox joined to a hub: the link, the sync, and word of the agent's health."""

import asyncio
import os

import msgspec

from shiftbell.clock import Clock
from shiftbell.times import HOUR, MINUTE, SECOND
from shiftbell.version import VERSION
from shiftbell.wire.features import FEATURES
from shiftbell.wire.session import PROTOCOLS, Health, Hello, sendable
from shiftbell_agent.link import Link, Pacing, Say
from shiftbell_agent.store import Store
from shiftbell_agent.store.view import Contact, contact_in
from shiftbell_agent.sync import Sync
from shiftbell_hubclient.dialer import Dialer

HEALTH_CHECK_SECONDS = 30
USAGE_INTERVAL = 5 * MINUTE
SKEW_INTERVAL = HOUR
CLOCK_STEP = 2 * SECOND


class Uplink:
    def __init__(
        self,
        store: Store,
        dialer: Dialer,
        name: str,
        labels: dict[str, str],
        clock: Clock,
        say: Say,
        pacing: Pacing | None = None,
    ) -> None:
        self.link = Link(dialer, self._hello, clock, say, pacing)
        self.sync = Sync(store, self.link, clock)
        self._store = store
        self._name = name
        self._labels = labels
        self._clock = clock
        self._process = os.urandom(8).hex()
        self._told, self._told_at = self._health(), clock.monotonic()
        store.on_change(self._report_health)
        self.link.on_connect(self._report_health)
        self.link.on_connect(self._keep_contact)
        self.link.on_disconnect(self._keep_contact)

    async def start(self) -> None:
        if contact := contact_in(await self._store.load("link")):
            self.link.env = contact.env
        await self.sync.start()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.link.run())
            tasks.create_task(self.sync.run())
            while True:
                await asyncio.sleep(HEALTH_CHECK_SECONDS)
                self._report_health()

    async def drain(self) -> None:
        await self.sync.drain()

    def _hello(self) -> Hello:
        self._told, self._told_at = self._health(), self._clock.monotonic()
        return Hello(
            oldest_protocol=PROTOCOLS[0],
            newest_protocol=PROTOCOLS[-1],
            key=self._store.key,
            process=self._process,
            name=self._name,
            version=VERSION,
            labels=self._labels,
            features=tuple(sorted(FEATURES)),
            health=self._told,
        )

    def _health(self) -> Health:
        store = self._store
        problem = store.problem and f"It cannot commit claims, so nothing starts. {store.problem}"
        if store.disk_is_full:
            problem = problem or "Its disk is full, so output is being dropped."
        now = sendable(self._clock.now())
        return Health(now, self.sync.backlog, store.used, store.max_disk, problem)

    def _report_health(self) -> None:
        if not self.link.connected:
            return
        health, age = self._health(), self._clock.monotonic() - self._told_at
        if (
            health.problem != self._told.problem
            or abs(health.time - self._told.time - age) >= CLOCK_STEP
            or age >= SKEW_INTERVAL
            or (health.disk_used != self._told.disk_used and age >= USAGE_INTERVAL)
        ):
            self._told, self._told_at = health, self._told_at + age
            self.link.send(health)

    def _keep_contact(self) -> None:
        """For `status --state-dir`, and so that runs know their environment after a reboot."""
        link = self.link
        silence = self._clock.monotonic() - (link.heard_at or 0)
        contact = Contact(self._name, link.env or "", link.connected, self._clock.now() - silence)
        self._store.put("link", "contact", msgspec.msgpack.encode(contact))
        self._store.commit_soon()
