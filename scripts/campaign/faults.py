"""What can go wrong, and the seeded storms in which it does."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple

from campaign.factory import DEPLOYED, ENV, KEEP_LEADING, PAIRS
from shiftbell.errors import ConflictError
from shiftbell.times import SECOND

FAULTS_A_SECOND = 3
STORM_SIZE = 25


class Fault(NamedTuple):
    at: float  # seconds into its storm
    kind: Callable
    machine: object
    seconds: float
    pick: int  # settles whatever else the kind must choose

    def __str__(self):
        return f"{self.kind.__name__} {self.machine.name} for {self.seconds:.1f} s"

    def one_of(self, choices):
        return choices[self.pick % len(choices)]

    async def lasting(self, *troubles):
        with ExitStack() as stack:
            for victim, condition in troubles:
                stack.enter_context(victim.suffering(condition))
            await asyncio.sleep(self.seconds)


async def kill(factory, fault):
    fault.machine.end(signal.SIGKILL)
    await fault.lasting((fault.machine, "off"))


async def restart(factory, fault):
    fault.machine.end(signal.SIGTERM)


async def freeze(factory, fault):
    await fault.lasting((fault.machine, "frozen"))


async def failing_writes(factory, fault):
    await fault.lasting((fault.machine, "unwritable"))


async def full_disk(factory, fault):
    await fault.lasting((fault.machine, "full"))


async def cut_link(factory, fault):
    await fault.lasting((_link(fault), "cut"))


async def stalled_link(factory, fault):
    await fault.lasting((_link(fault), "up"), (_link(fault), "down"))


async def lost_answers(factory, fault):
    with _link(fault).suffering("down"):
        await asyncio.sleep(fault.seconds)
        _link(fault).proxy.drop()


async def partition(factory, fault):
    """The agent goes on running, but reaches neither the hub nor any standby."""
    links = [fault.machine.uplink, *(agent.inlink for agent in factory.agents)]
    conditions = fault.one_of([["cut"], ["up", "down"]])
    await fault.lasting(*((link, condition) for link in links for condition in conditions))


async def redeploy(factory, fault):
    schedule = factory.revised(fault.one_of(DEPLOYED))
    await factory.ask(lambda: factory.client.apply([schedule], deploy_to=ENV))


async def edit_file(factory, fault):
    factory.rewrite_own(fault.machine.name)


async def pause(factory, fault):
    name, span = fault.one_of(DEPLOYED).name, SECOND + round(fault.seconds * SECOND)
    await factory.ask(lambda: factory.client.pause(name, ENV, span))


async def promote(factory, fault):
    """Nobody waits long for the answer: the handover goes on without them."""
    name = fault.one_of([*PAIRS, KEEP_LEADING]).name
    with suppress(TimeoutError, ConflictError):
        async with asyncio.timeout(1 + fault.seconds):
            await factory.ask(lambda: factory.client.promote(name, ENV, fault.machine.name))


def _link(fault):
    return fault.one_of([fault.machine.uplink, fault.machine.uplink, fault.machine.inlink])


# How likely each kind is.
OF_HUBS = {kill: 3, restart: 1, freeze: 3, failing_writes: 1, full_disk: 1, redeploy: 5, pause: 1}
OF_AGENTS = OF_HUBS | {
    redeploy: 2,
    cut_link: 3,
    stalled_link: 3,
    lost_answers: 3,
    partition: 2,
    edit_file: 1,
    promote: 1,
}


def plan_storm(source, factory, size, *, deadly):
    """A storm spares some machines, so that there is often somebody left to take over."""
    victims = source.sample(factory.machines, source.choice([1, 2, 2, 3, len(factory.machines)]))
    barred = set() if deadly else {kill, restart}
    barred |= set() if factory.small_disks else {full_disk}
    storm, at = [], 0
    for _ in range(size):
        machine = source.choice(victims)
        odds = OF_HUBS if machine in factory.hubs else OF_AGENTS
        kinds = [kind for kind in odds if kind not in barred]
        [kind] = source.choices(kinds, [odds[kind] for kind in kinds])
        seconds = source.uniform(3, 7) if source.random() < 0.15 else source.uniform(0.05, 1.2)
        storm.append(Fault(at, kind, machine, seconds, source.getrandbits(32)))
        at += source.expovariate(FAULTS_A_SECOND)
    return storm


async def weather(factory, storm, tell):
    """Returns once every fault has ended."""

    async def strike(fault):
        await asyncio.sleep(fault.at)
        tell(str(fault))
        await fault.kind(factory, fault)

    factory.read_outboxes()
    async with asyncio.TaskGroup() as tasks:
        for fault in storm:
            tasks.create_task(strike(fault))
