from contextlib import AsyncExitStack

import pytest

from shiftbell.schedule import Schedule
from shiftbell.times import MINUTE
from shiftbell_hub.queue import ticking
from tests.support.proxy import Proxy
from tests.support.rig import Rig
from tests.support.waiting import eventually

ENV = "devtest"


def schedule(name="plant/job", script="true", **fields):
    command = (
        {} if {"command", "task"} & fields.keys() else {"command": "sh", "args": ("-c", script)}
    )
    return Schedule(name=name, **command, **fields)


class Fleet:
    """A hub and agents in this process, on one manual clock. Each agent dials through a proxy."""

    def __init__(self, hub, client, folder, stack):
        self.hub, self.client, self.clock = hub, client, hub.clock
        self._folder, self._stack = folder, stack

    async def agent(self, name="line-1", hub=None, clock=None, **options):
        port = int((hub or self.hub).url.rpartition(":")[2])
        proxy = await self._stack.enter_async_context(Proxy(port))
        token = (await self.client.create_token("agent", ENV)).token
        options |= {"name": name, "hub": proxy.url, "token": token}
        rig = Rig(self._folder / name, clock or self.clock, **options)
        rig.proxy = proxy
        await self._stack.enter_async_context(rig)
        await self.connected(name)
        return rig

    async def connected(self, name, wanted=True):
        async def is_so():
            agents = await self.client.list_agents(ENV)
            return any(agent.name == name and agent.connected for agent in agents) == wanted

        await eventually(is_so)

    async def deploy(self, *schedules, to=()):
        """Apply and deploy, and wait until the agents in `to` have those versions."""
        changes = await self.client.apply(list(schedules), deploy_to=ENV)
        for change in changes:
            for rig in to:
                await eventually(lambda: version_on(rig, change.name) == change.version)  # noqa: B023
        return changes

    async def records(self, name="plant/job", at_least=0):
        async def enough():
            events = self.client.events(ENV, "schedule", name, with_body=True)
            found = [event.body async for event in events]
            return [found] if len(found) >= at_least else None

        return (await eventually(enough))[0]

    async def outcomes(self, name="plant/job", at_least=0):
        return [record["outcome"] for record in await self.records(name, at_least)]

    async def output(self, run):
        """What the run printed, once it has ended."""
        lines = self.client.logs(run_id=run.run_id, follow=True)
        return [line.line async for line in lines]

    async def ticks(self, count=1, span=MINUTE):
        """Let time pass a step at a time, until the hub has dealt with each step's ticks."""

        async def is_done():
            due = await self.hub.db.read(ticking.next_due, ENV)
            return due is None or due > self.clock.now()

        for _ in range(count):
            self.clock.advance(span)
            await eventually(is_done)

    async def queue(self, *states):
        """Wait until the queue's items are in these states, and give them."""

        async def is_so():
            items = await self.client.list_queue(ENV)
            return [items] if tuple(item.state for item in items) == states else None

        return (await eventually(is_so))[0]


def version_on(rig, name="plant/job"):
    job = rig.scheduler.jobs.get(name)
    return job and job.schedule.version


@pytest.fixture
async def fleet(hub, client, tmp_path):
    async with AsyncExitStack() as stack:
        yield Fleet(hub, client, tmp_path, stack)
