#!/usr/bin/env python3
"""How many queued items two workers get through a second, beside bare process starts.

Each item is stored as its worker's on the hub, claimed on the worker, run, and recorded on both.
The bare rate is that of two processes which do nothing but start the same command and wait.
"""

import argparse
import asyncio
import os
import random
import shutil
import time
from concurrent.futures import ProcessPoolExecutor

from benching import cpu_seconds, site_with_hub
from shiftbell.schedule import Schedule
from shiftbell.times import MINUTE, SECOND

COMMAND = shutil.which("true")
ENV = "devtest"


def start_bare(count):
    for _ in range(count):
        os.waitpid(os.posix_spawn(COMMAND, [COMMAND], {}), 0)


def bare_rate(count):
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(start_bare, [50, 50]))
        began = time.perf_counter()
        list(pool.map(start_bare, [count // 2] * 2))
        return count / (time.perf_counter() - began)


async def fill_queue(client, count, seed):
    """Let per-second ticks pile up with no worker, and then take their trigger away."""
    source = random.Random(seed)
    names = [f"bench/job-{source.getrandbits(32):08x}" for _ in range(max(1, count // 10))]
    policies = {"overlap": "allow", "catch_up": "all", "catch_up_window": MINUTE}

    async def deploy(**trigger):
        fields = {"command": COMMAND, "dispatch": "queue"} | policies | trigger
        await client.apply([Schedule(name=name, **fields) for name in names], deploy_to=ENV)

    await deploy(every=SECOND)
    await asyncio.sleep(10)
    await deploy(cron="0 0 0 1 1 ? 2099")


async def queue_rate(site, count, slots, seed):
    await fill_queue(site.client, count, seed)
    hub_cpu = cpu_seconds(site.hub)
    workers = [await site.start_agent(name, "--slots", slots) for name in ("one", "two")]
    while await site.client.list_queue(ENV, limit=1):
        await asyncio.sleep(0.5)
    hub_cpu = cpu_seconds(site.hub) - hub_cpu
    workers_cpu = sum(map(cpu_seconds, workers))

    events = [event async for event in site.client.events(ENV, "schedule", with_body=True)]
    joined = min([event.time async for event in site.client.events(ENV, "agent")])
    assert {event.outcome for event in events} == {"succeeded"}
    assert len({(event.schedule, event.body["scheduled_at"]) for event in events}) == len(events)
    rate = len(events) / (max(event.time for event in events) - joined).total_seconds()
    share = sum(event.agent == "one" for event in events) / len(events)
    print(
        f"Shiftbell, {len(events):,} items: {rate:,.0f} a second, {share:.0%} on the first worker; "
        f"CPU an item: {hub_cpu / len(events) * 1e3:.2f} ms on the hub, "
        f"{workers_cpu / len(events) * 1e3:.2f} ms on the workers, their start included"
    )
    return rate


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the items")
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--slots", type=int, default=32, help="of each worker")
    parser.add_argument("--database", help="an empty PostgreSQL database for the hub")
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    options = parser.parse_args()
    count = options.items // 10 if options.quick else options.items
    print(f"Seed {options.seed}")
    async with site_with_hub(
        *(["--database", options.database] if options.database else [])
    ) as site:
        ours = await queue_rate(site, count, options.slots, options.seed)
    bare = bare_rate(count)
    print(f"Bare starts: {bare:,.0f} a second\nRatio: {ours / bare:.2f}x")


if __name__ == "__main__":
    asyncio.run(main())
