"""Real hubs and three real agents, with a schedule of every placement that fires each second."""

import asyncio
import shutil
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from campaign.machines import Link, Machine, small_disk
from shiftbell.documents import to_yaml
from shiftbell.errors import ShiftbellError
from shiftbell.records import Record
from shiftbell.schedule import Schedule
from shiftbell.times import SECOND, to_millis
from shiftbell_agent.store import StoreView
from tests.support.ports import reserved_port
from tests.support.proxy import Proxy
from tests.support.site import INSTALLED, Site
from tests.support.waiting import eventually

ENV = "devtest"
AGENTS = "line-1", "line-2", "line-3"
HUB_DISK_MIB, AGENT_DISK_MIB = 192, 48
ANSWER_SECONDS = 10

# A job inherits its agent's limit on file size, but its stamp must never be lost.
STAMP = """ulimit -S -f unlimited
echo "$SHIFTBELL_SCHEDULE $SHIFTBELL_SCHEDULED_AT $SHIFTBELL_AGENT $SHIFTBELL_RUN_ID" >> stamps
echo "$SHIFTBELL_RUN_ID"
"""


def _schedule(name, then="", **fields):
    args = "-c", STAMP + then
    return Schedule(name=f"plant/{name}", every=SECOND, command="sh", args=args, **fields)


PAIRS = [
    _schedule("pair"),
    _schedule("pair-all", catch_up="all", overlap="allow"),
    _schedule("pair-slow", "sleep 1.3", timeout=600 * SECOND, overlap="allow", catch_up="none"),
    _schedule("stand-down", when_hub_unreachable="standDown"),
]
KEEP_LEADING = _schedule("keep-leading", when_hub_unreachable="keepLeading")
EVERYWHERE = _schedule("everywhere", singleton=False)
QUEUED = [
    _schedule("queued", dispatch="queue"),
    _schedule("queued-all", "sleep 0.4", dispatch="queue", overlap="allow", catch_up="all"),
]
OWN = _schedule("own", "sleep 0.4", catch_up="all")
DEPLOYED = [*PAIRS, KEEP_LEADING, EVERYWHERE, *QUEUED]
ON_EVERY_AGENT = {EVERYWHERE.name, OWN.name}


class Stamp(NamedTuple):
    schedule: str
    tick: int
    agent: str
    run_id: str


def series_of(schedule, agent):
    """Each tick belongs once to a series: a schedule, or one agent's copy of it."""
    return f"{schedule} on {agent}" if schedule in ON_EVERY_AGENT else schedule


SERIES = sorted({series_of(s.name, agent) for s in [*DEPLOYED, OWN] for agent in AGENTS})


class Factory:
    def __init__(self, site, stack, small_disks):
        self.site, self.folder, self.small_disks = site, site.folder, small_disks
        self.hubs, self.agents = [], []
        self.outboxes = {name: {} for name in AGENTS}  # records by their number
        self.began = None  # by then every series had run
        self._stack = stack
        self._supervisors = []
        self._revision = 0

    @property
    def machines(self):
        return [*self.hubs, *self.agents]

    @property
    def client(self):
        return self.site.client

    @property
    def stamps(self):
        rows = (line.split() for line in (self.folder / "stamps").read_text().split("\n")[:-1])
        return [
            Stamp(schedule, to_millis(datetime.fromisoformat(time)), agent, run_id)
            for schedule, time, agent, run_id in rows
        ]

    async def open(self, hubs, database):
        (self.folder / "stamps").touch()
        ports = [await self._add_hub(f"hub-{n + 1}", database) for n in range(hubs)]
        token = (self.hubs[0].state_dir / "admin.token").read_text().strip()
        self.site.use_hub((await self._link(*ports)).proxy.url, token)
        for name in AGENTS:
            ports = ports[1:] + ports[:1]  # so that each hub has an agent
            await self._add_agent(name, ports)
        await self.client.apply([self.revised(each) for each in DEPLOYED], deploy_to=ENV)
        await eventually(self.is_armed)
        await eventually(self._all_have_reported)
        self.began = max(stamp.tick for stamp in self.stamps)
        self._supervisors = [asyncio.create_task(each.supervise()) for each in self.machines]

    def revised(self, schedule):
        """A new version with the same ticks."""
        self._revision += 1
        return replace(schedule, env={"REVISION": str(self._revision)})

    def rewrite_own(self, name):
        draft = self.folder / f"{name}.draft"
        draft.write_text(to_yaml(self.revised(OWN)))
        return draft.replace(self.folder / f"{name}.yaml")

    async def ask(self, question):
        """The hub's answer to `question()`, however often it must be put."""

        async def attempt():
            try:
                async with asyncio.timeout(ANSWER_SECONDS):
                    return [await question()]
            except TimeoutError:
                return None
            except ShiftbellError as error:
                if error.status < 500:
                    raise
                return None

        return (await eventually(attempt))[0]

    async def events(self, family):
        async def listed():
            return [e async for e in self.client.events(env=ENV, family=family, with_body=True)]

        return await self.ask(listed)

    async def leader_changes(self):
        bodies = (event.body for event in await self.events("deployment"))
        return [b for b in bodies if b.get("kind") == "leader-changed" and b["cause"] != "first"]

    async def is_armed(self):
        placements = await self.ask(lambda: self.client.placements(ENV))
        armed = {placement.schedule for placement in placements if placement.failover_armed}
        return armed >= {schedule.name for schedule in PAIRS}

    def idle_since(self, time):
        ran = {series_of(s.schedule, s.agent) for s in self.stamps if s.tick > time}
        return [series for series in SERIES if series not in ran]

    async def all_run_after(self, time):
        await eventually(lambda: not self.idle_since(time))

    def read_outboxes(self):
        """Call it often: on a full disk an agent forgets the records that the hub has confirmed."""
        for agent in self.agents:
            outbox = self.outboxes[agent.name]
            with StoreView(agent.state_dir) as view:
                items = view.records(after=max(outbox, default=0))
                outbox |= {seq: item for seq, item in items if isinstance(item, Record)}

    def stop_supervising(self):
        for supervisor in self._supervisors:
            supervisor.cancel()

    async def _all_have_reported(self):
        runs = (event for event in await self.events("schedule") if event.outcome == "succeeded")
        return {series_of(run.schedule, run.agent) for run in runs} == set(SERIES)

    async def _link(self, *ports):
        return Link(await self._stack.enter_async_context(Proxy(*ports)))

    def _state_dir(self, name, mib):
        (disk := self.folder / name).mkdir()
        if self.small_disks:
            self._stack.enter_context(small_disk(disk, mib))
        return disk / "state"

    async def _add_hub(self, name, database):
        port, state_dir = reserved_port(), self._state_dir(name, HUB_DISK_MIB)
        if self.hubs:
            shutil.copytree(self.hubs[0].state_dir, state_dir)  # hubs share their key
        options = ["--listen", f"127.0.0.1:{port}", "--state-dir", state_dir]
        options += ["--database", database] if database else []
        service = self.site.start("hub", *options, program=INSTALLED)
        self.hubs.append(Machine(name, service, state_dir))
        await service.printed("is listening")
        return port

    async def _add_agent(self, name, hub_ports):
        port, state_dir = reserved_port(), self._state_dir(name, AGENT_DISK_MIB)
        uplink, inlink = await self._link(*hub_ports), await self._link(port)
        options = {
            "--hub": uplink.proxy.url,
            "--name": name,
            "--state-dir": state_dir,
            "--schedules": self.rewrite_own(name),
            "--peer-listen": f"127.0.0.1:{port}",
            "--peer-advertise": f"127.0.0.1:{inlink.proxy.port}",
        }
        token = (await self.client.create_token("agent", ENV)).token
        words = [word for option in options.items() for word in option]
        service = self.site.start("agent", *words, env={"SHIFTBELL_TOKEN": token})
        self.agents.append(agent := Machine(name, service, state_dir))
        agent.uplink, agent.inlink = uplink, inlink


@asynccontextmanager
async def factory_in(folder, *, pace=1, hubs=1, database=None, small_disks=False):
    """Yields once every pair is armed and every schedule has run."""
    async with AsyncExitStack() as stack, Site(folder) as site:
        site.env["SHIFTBELL_LEAD_PACE"] = str(pace)
        factory = Factory(site, stack, small_disks)
        try:
            await factory.open(hubs, database)
            yield factory
        finally:
            factory.stop_supervising()
