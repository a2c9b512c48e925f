#!/usr/bin/env python3
"""One real hub with thousands of agents: steady state, a restart, and a site that comes back.

The agents are the real link and protocol, all in this process, with an outbox in memory. Each has
one schedule of its own that runs every minute, so no leaders are involved.
"""

import argparse
import asyncio
import random
import resource
import time

import msgspec
import uvloop

from benching import (
    cpu_seconds,
    eventually,
    memory_mib,
    past_runs,
    runs_on_hub,
    site_with_hub,
    spread,
)
from shiftbell.clock import Clock
from shiftbell.schedule import Schedule
from shiftbell.version import VERSION
from shiftbell.wire import session
from shiftbell.wire.assignments import Held
from shiftbell.wire.codec import pack_items
from shiftbell.wire.features import FEATURES
from shiftbell_agent.link import Link
from shiftbell_hubclient.dialer import Dialer

CLOCK = Clock()
PERIOD = 60


class Agent:
    def __init__(self, number, url, token, source):
        self.name, self.source, self.key = f"line-{number}", source, source.randbytes(32)
        self.schedule = Schedule(name=f"plant/job-{number % 50}", every=60_000, command="true")
        self.outbox, self.confirmed, self.made_at, self.waits = [], 0, {}, []
        self.marks, self.sending = session.Marks(), False
        self.link = Link(Dialer(url, token), self.hello, CLOCK, lambda *_: None)
        self.link.on_connect(self.on_connect)
        self.link.on(session.Receipt, lambda receipt: self.go_on_from(receipt.marks))

    def hello(self):
        health = session.Health(CLOCK.now(), len(self.outbox))
        return session.Hello(1, 1, self.key, "1", self.name, VERSION, {}, tuple(FEATURES), health)

    def on_connect(self):
        holding = session.Holding(None, self.schedule)
        self.link.send(session.Holdings(True, {self.schedule.name: holding}))
        self.link.send(Held({}))
        self.go_on_from(self.link.marks)

    def add(self, count):
        runs = past_runs(count, self.source.random(), [self.schedule.name])
        self.outbox += [tuple(map(msgspec.msgpack.encode, run)) for run in runs]

    def go_on_from(self, marks):
        del self.outbox[: marks.records.seq - self.confirmed]
        self.marks, self.confirmed, self.sending = marks, marks.records.seq, False
        for seq in [seq for seq in self.made_at if seq <= self.confirmed]:
            self.waits.append((time.monotonic() - self.made_at.pop(seq)) * 1000)
        self.send()

    def send(self):
        if self.outbox and self.link.connected and not self.sending:
            runs, self.sending = self.outbox[: session.MAX_BATCH_CHUNKS], True
            mark = session.Mark(self.confirmed + len(runs))
            records, logs = (pack_items(list(items)) for items in zip(*runs, strict=True))
            through, backlog = session.Marks(mark, mark), len(self.outbox) - len(runs)
            self.link.send(session.Batch(self.marks, through, records, logs, backlog))

    async def fire(self):
        await asyncio.sleep(self.source.uniform(0, PERIOD))
        while True:
            self.add(1)
            self.made_at[self.confirmed + len(self.outbox)] = time.monotonic()
            self.send()
            await asyncio.sleep(PERIOD)


async def seconds_until(condition):
    began = time.monotonic()
    await eventually(condition, patience=900)
    return time.monotonic() - began


def waits_of(agents):
    waits = [wait for agent in agents for wait in agent.waits]
    for agent in agents:
        agent.waits.clear()
    return spread(waits) if waits else "none was made"


async def measure(site, options):
    source = random.Random(options.seed)
    token = (await site.client.create_token("agent", "devtest")).token
    agents = [Agent(n, site.url, token, source) for n in range(options.agents)]
    returning, live = agents[: len(agents) // 10], agents[len(agents) // 10 :]
    links = {agent: asyncio.create_task(agent.link.run()) for agent in agents}

    def all_connected():
        return all(agent.link.connected for agent in agents)

    print(f"{len(agents):,} agents joined in {await seconds_until(all_connected):.1f} s")
    await site.client.create_token("viewer")  # a write, so it waits for theirs
    firing = [asyncio.create_task(agent.fire()) for agent in agents]
    cpu, seconds = cpu_seconds(site.hub), 10 if options.quick else PERIOD
    await asyncio.sleep(seconds)
    print(
        f"Steady: {(cpu_seconds(site.hub) - cpu) / seconds:.0%} of a core and "
        f"{memory_mib(site.hub):.0f} MiB; a record is confirmed in {waits_of(agents)}"
    )

    site.hub.kill()
    await eventually(lambda: not any(agent.link.connected for agent in agents))
    await site.restart_hub()
    print(
        f"After a kill and a restart, all were back in {await seconds_until(all_connected):.1f} s"
    )

    for agent in returning:
        links[agent].cancel()
    for agent in returning:
        agent.add(1440)
        await asyncio.sleep(0)
    await asyncio.sleep(5)
    waits_of(live)
    links |= {agent: asyncio.create_task(agent.link.run()) for agent in returning}
    took = await seconds_until(lambda: all(len(agent.outbox) <= 1 for agent in returning))
    print(
        f"{len(returning)} came back with a day's records and lines each, stored in {took:.1f} s "
        f"with a peak of {memory_mib(site.hub, 'VmHWM'):.0f} MiB; meanwhile a live record is "
        f"confirmed in {waits_of(live)}"
    )

    for task in firing:
        task.cancel()
    await eventually(lambda: not any(agent.outbox for agent in agents))
    stored = await runs_on_hub(site)
    assert stored == sum(agent.confirmed for agent in agents), stored


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the agents")
    parser.add_argument("--agents", type=int, default=5000)
    parser.add_argument("--database", help="an empty PostgreSQL database for the hub")
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    options = parser.parse_args()
    options.agents //= 10 if options.quick else 1
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print(f"Seed {options.seed}")
    async with site_with_hub(
        *(["--database", options.database] if options.database else [])
    ) as site:
        await measure(site, options)


if __name__ == "__main__":
    uvloop.run(main())
