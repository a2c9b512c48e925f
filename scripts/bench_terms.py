#!/usr/bin/env python3
"""One real hub with thousands of agents in pairs, and as many schedules, each once a minute.

The agents are the real link and the real rules, all in this process. They start no commands, and a
leader asks its standby by a call in place of a socket.
"""

import argparse
import asyncio
import random
import resource
import time

import uvloop

from benching import cpu_seconds, eventually, memory_mib, site_with_hub
from shiftbell.clock import Clock
from shiftbell.lead.member import HUB, Member
from shiftbell.lead.timings import Timings
from shiftbell.schedule import Schedule
from shiftbell.times import SECOND
from shiftbell.triggers import trigger_of
from shiftbell.version import VERSION
from shiftbell.wire import session
from shiftbell.wire.features import FEATURES
from shiftbell.wire.lead import Grants, Postings
from shiftbell_agent.link import Link
from shiftbell_hubclient.dialer import Dialer

CLOCK, ENV = Clock(), "devtest"


class Agent:
    """It is its member's host, with nothing to store and nothing to run."""

    def __init__(self, number, site, token, key, fleet, triggers):
        self.name, self.labels, self.key = f"line-{number}", {"cell": str(number // 2)}, key
        self.fleet, self.ticks, self.busy = fleet, triggers.get, dict
        self.ledger = self.permit = self.give_up = self.save = lambda *_, **__: None
        self.refuses = lambda _: False
        self.member = Member(session.identity_of(key), {}, self, Timings(), CLOCK.monotonic())
        self.member.listening(f"{self.name}:1")
        self.link = Link(Dialer(site.url, token), self.hello, CLOCK, lambda *_: None)
        self.link.on_connect(self.member.connected)
        self.link.on_connect(self.step)
        self.link.on_disconnect(self.member.disconnected)
        self.link.on(Postings, self.told)
        self.link.on(Grants, lambda grants: self.member.granted(HUB, grants, CLOCK.now()))

    def hello(self):
        health, features = session.Health(CLOCK.now(), 0), tuple(FEATURES)
        return session.Hello(1, 1, self.key, "1", self.name, VERSION, self.labels, features, health)

    def told(self, postings):
        self.member.told(postings, CLOCK.now(), CLOCK.monotonic())
        self.step()

    def step(self):
        now, uptime = CLOCK.now(), CLOCK.monotonic()
        report, asks = self.member.step(now, uptime)
        if report:
            self.link.send(report)
        for peer, ask in asks.items():
            if standby := self.fleet.get(peer.identity):
                grants = standby.member.asked(self.member.me, ask, now, uptime)
                self.member.granted(peer.identity, grants, now)

    async def live(self, phase):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.link.run())
            await asyncio.sleep(phase)
            while True:
                self.step()
                await CLOCK.sleep(SECOND)


async def timed(site, condition):
    """The seconds until the placements satisfy it, and the placements."""
    began = time.monotonic()
    while not condition(placements := await site.client.placements(ENV)):
        assert time.monotonic() - began < 900
        await asyncio.sleep(2)
    return time.monotonic() - began, placements


def all_armed(placements):
    return all(placement.failover_armed for placement in placements)


def _sealed(member):
    return any(seat.closed for seat in member.seats.values())


async def measure(site, options):
    source = random.Random(options.seed)
    schedules = [
        Schedule(
            name=f"plant/job-{n}",
            cron=f"{source.randrange(60)} * * * * ?",
            command="true",
            requirements={"cell": str(n // 2)},
        )
        for n in range(options.agents)
    ]
    await site.client.apply(schedules, deploy_to=ENV)
    triggers = {schedule.name: trigger_of(schedule) for schedule in schedules}
    token, fleet = (await site.client.create_token("agent", ENV)).token, {}
    for number in range(options.agents):
        agent = Agent(number, site, token, source.randbytes(32), fleet, triggers)
        fleet[agent.member.me] = agent
    lives = {
        agent.name: asyncio.create_task(agent.live(source.random())) for agent in fleet.values()
    }

    took, before = await timed(site, all_armed)
    print(f"{len(fleet):,} agents and as many terms: all armed after {took:.0f} s")
    cpu, seconds = cpu_seconds(site.hub), 5 if options.quick else 30
    await asyncio.sleep(seconds)
    share = (cpu_seconds(site.hub) - cpu) / seconds
    print(f"Steady: {share:.0%} of a core and {memory_mib(site.hub):.0f} MiB")

    site.hub.kill()
    await eventually(lambda: not any(agent.link.connected for agent in fleet.values()))
    await site.restart_hub()
    began = time.monotonic()
    await eventually(lambda: all(agent.link.connected for agent in fleet.values()), patience=900)
    _, after = await timed(site, all_armed)
    took = time.monotonic() - began
    moved = sum(old.leader != new.leader for old, new in zip(before, after, strict=True))
    print(f"After a kill and a restart: all armed after {took:.0f} s, {moved} leaders changed")

    dead = set(source.sample(sorted({p.leader for p in after}), max(1, len(fleet) // 20)))
    for identity, agent in list(fleet.items()):
        if agent.name in dead:
            lives[agent.name].cancel()
            del fleet[identity]
    began = time.monotonic()
    orphans = [
        agent.member for agent in fleet.values() if agent.member.leaders.keys() - fleet.keys()
    ]
    await eventually(
        lambda: all(m.leaders.keys() <= fleet.keys() and not _sealed(m) for m in orphans)
    )
    took = time.monotonic() - began
    print(f"{len(dead)} leaders died at once: the last standby led after {took:.1f} s")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=5000, help="an even number")
    parser.add_argument("--quick", action="store_true", help="200 agents")
    parser.add_argument("--database", help="an empty PostgreSQL database for the hub")
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    options = parser.parse_args()
    options.agents = 200 if options.quick else options.agents
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print(f"Seed {options.seed}")
    database = ["--database", options.database] if options.database else []
    async with site_with_hub(*database) as site:
        await measure(site, options)


if __name__ == "__main__":
    uvloop.run(main())
