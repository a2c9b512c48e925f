"""Whole agents and a hub in this process, on one manual clock."""

import asyncio
from contextlib import AsyncExitStack

from shiftbell.lead.watch import PRESENT
from shiftbell.schedule import Schedule
from shiftbell.times import MINUTE, SECOND
from shiftbell_agent.leadership import Leadership
from shiftbell_hub.lead import contacts, standings
from tests.support.rig import Rig
from tests.support.waiting import PATIENCE, eventually

NAME, ENV = "plant/tick", "devtest"


class Crew(AsyncExitStack):
    """The clock starts on a whole minute, and the schedule ticks on each."""

    def __init__(self, folder, clock, hub=None, client=None):
        super().__init__()
        self.folder, self.hub, self.client, self.clock = folder, hub, client, clock
        self.identities = {}

    async def add(self, name, url=None, **options):
        token = (await self.client.create_token("agent", ENV)).token
        options |= {"name": name, "hub": url or self.hub.url, "token": token}
        rig = await self.enter_async_context(Rig(self.folder / name, self.clock, **options))
        self.identities[name] = rig.agent.store.identity
        await self.seen(name, *PRESENT)
        return rig

    async def deploy(self, script="true", name=NAME, **fields):
        schedule = Schedule(name=name, every=MINUTE, command="sh", args=("-c", script), **fields)
        await self.client.apply([schedule], deploy_to=ENV)

    async def lone(self, *args, url=None, **fields):
        """Agent a, once it knows that it leads."""
        leader = await self.add("a", url)
        await self.deploy(*args, **fields)
        await self.leads(leader)
        return leader

    async def pair(self, *args, urls=(None, None), **fields):
        """Agents a and b, five seconds into the minute."""
        leader = await self.lone(*args, url=urls[0], **fields)
        standby = await self.add("b", urls[1])
        await self.jump(5 * SECOND)
        await self.placed(lambda placement: placement.failover_armed)
        return leader, standby

    async def jump(self, span):
        """Everyone takes a long jump for a stall of their own, and blames nobody for it."""
        self.clock.advance(span)
        await asyncio.sleep(0)

    async def pass_seconds_until(self, condition):
        """How many pass depends on the machine, so assert nothing that depends on the time."""

        async with asyncio.timeout(PATIENCE):
            while not await condition():
                self.clock.advance(SECOND)
                await asyncio.sleep(0.01)

    async def crash(self, rig):
        await rig.crash()
        await self.seen(rig.options["name"], "away")

    async def seen(self, name, *presences):
        async def is_seen():
            found = await self.hub.db.read(contacts.load, [self.identities[name]])
            return any(contact.presence in presences for contact in found.values())

        await eventually(is_seen)

    async def leads(self, rig):
        def knows():
            leading = (seat := seat_of(rig)) and seat.leads(rig.agent.store.identity)
            return leading and NAME in rig.scheduler.jobs

        await eventually(knows)

    async def taken_over_by(self, rig):
        async def moved():
            return (await self.placement()).leader == rig.options["name"]

        await self.pass_seconds_until(moved)
        await self.leads(rig)

    async def placement(self):
        return (await self.client.placements(ENV, NAME))[0]

    async def placed(self, condition):
        async def holds():
            placement = await self.placement()
            return condition(placement) and placement

        return await eventually(holds)

    async def standing(self):
        return (await self.hub.db.read(standings.named, ENV, [NAME]))[NAME]

    async def events(self, family):
        return [event async for event in self.client.events(ENV, family, with_body=True)]

    async def changes(self):
        bodies = [event.body or {} for event in await self.events("deployment")]
        return [(b["leader"], b["cause"]) for b in bodies if b.get("kind") == "leader-changed"]

    async def records(self):
        return [event.body for event in await self.events("schedule")]

    async def recorded(self, *expected):
        """Wait until the hub has just these pairs of agent and outcome."""

        async def has():
            return [(body["agent"], body["outcome"]) for body in await self.records()] == [
                *expected
            ]

        await eventually(has)


def seat_of(rig):
    return rig.agent.part(Leadership).member.seats.get(NAME)
