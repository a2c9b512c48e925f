"""A real hub and real agents around one per-second schedule, with every link through a proxy."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime
from typing import NamedTuple

from shiftbell.errors import UnavailableError
from shiftbell.lead.timings import PACE_VARIABLE
from shiftbell.schedule import Schedule
from shiftbell.times import HOUR, SECOND, to_millis
from tests.support.ports import reserved_port
from tests.support.proxy import Proxy
from tests.support.site import Site
from tests.support.waiting import eventually

NAME, ENV = "plant/tick", "devtest"


class Stamp(NamedTuple):
    tick: int
    agent: str


class Node:
    """An agent, its uplink, and the way to its port as a standby."""

    def __init__(self, name, service, uplink, inlink):
        self.name, self.service, self.uplink, self.inlink = name, service, uplink, inlink


class Plant:
    def __init__(self, site, stack):
        self.site, self._stack = site, stack
        self.nodes = {}
        self._stamps = site.folder / "stamps"
        self._stamps.touch()

    async def add(self, name):
        port = reserved_port()
        uplink = await self._stack.enter_async_context(Proxy(self.site.port))
        inlink = await self._stack.enter_async_context(Proxy(port))
        ports = "--peer-listen", f"127.0.0.1:{port}", "--peer-advertise", f"127.0.0.1:{inlink.port}"
        service = await self.site.start_agent(name, *ports, url=uplink.url)
        self.nodes[name] = Node(name, service, uplink, inlink)
        return self.nodes[name]

    async def deploy(self, **fields):
        """Whatever is late still runs, so a slow machine loses no tick."""
        script = f'echo "$SHIFTBELL_SCHEDULED_AT $SHIFTBELL_AGENT" >> {self._stamps}'
        fields = {"catch_up": "all", "catch_up_window": HOUR, "overlap": "allow"} | fields
        schedule = Schedule(name=NAME, every=SECOND, command="sh", args=("-c", script), **fields)
        await self.site.client.apply([schedule], deploy_to=ENV)

    async def placement(self):
        return (await self.site.client.placements(ENV, NAME))[0]

    async def placed(self, condition):
        async def holds():
            try:
                placement = await self.placement()
            except UnavailableError:
                return None
            return placement if condition(placement) else None

        return await eventually(holds)

    async def pair(self, **fields):
        """The leader and the standby, once failover is armed."""
        await asyncio.gather(self.add("a"), self.add("b"), self.deploy(**fields))
        return await self.armed()

    async def armed(self):
        placement = await self.placed(lambda placement: placement.failover_armed)
        return self.nodes[placement.leader], self.nodes[placement.standby]

    @property
    def stamps(self):
        lines = self._stamps.read_text().split("\n")[:-1]
        pairs = (line.split() for line in lines)
        return [Stamp(_millis(time), agent) for time, agent in pairs]

    async def runs_on(self, node, after):
        """Wait for a tick later than this time to run there."""
        await eventually(lambda: any(s.tick > after and s.agent == node.name for s in self.stamps))

    def assert_no_tick_twice(self):
        runs = Counter(stamp.tick for stamp in self.stamps)
        assert [tick for tick, count in runs.items() if count > 1] == []

    def ticks_in(self, record):
        first = _millis(record["scheduled_at"])
        return range(first, first + record.get("ticks", 1) * SECOND, SECOND)

    def lateness_of(self, record):
        return _millis(record["started_at"]) - _millis(record["scheduled_at"])

    def ticks_not_run(self, after, through):
        due = range(after // SECOND * SECOND + SECOND, through + 1, SECOND)
        return sorted(set(due) - {stamp.tick for stamp in self.stamps})


def _millis(time):
    return to_millis(datetime.fromisoformat(time))


@asynccontextmanager
async def plant_in(folder, pace=1):
    folder.mkdir(exist_ok=True)
    async with Site(folder) as site, AsyncExitStack() as stack:
        site.env[PACE_VARIABLE] = str(pace)
        await site.start_hub()
        plant = Plant(site, stack)
        try:
            yield plant
            plant.assert_no_tick_twice()
        except Exception:
            for service in site.services:
                print(f"--- {folder.name} {service.argv[1:]}\n{service.output[-3000:]}")
            raise
