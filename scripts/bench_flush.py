#!/usr/bin/env python3
"""How fast waiting records reach a real hub, beside nats-py publishing them to JetStream.

The hub syncs each batch before it confirms it. JetStream is file-backed and acknowledges each
record, with its default of syncing later. The peer runs when `nats-server` is on PATH and
$NATS_PYTHON names a Python that has nats-py.
"""

import argparse
import asyncio
import json
import os
import random
import shutil
import subprocess
import time

import msgspec

from benching import (
    cpu_seconds,
    eventually,
    fill_outbox,
    memory_mib,
    past_runs,
    runs_on_hub,
    site_with_hub,
)

PUBLISHER = """
import asyncio, json, sys, time, nats

async def main():
    records = [bytes.fromhex(line) for line in sys.stdin]
    connection = await nats.connect(sys.argv[1])
    stream = connection.jetstream()
    await stream.add_stream(name="runs", subjects=["runs"], storage="file")
    began = time.perf_counter()
    for record in records:
        await stream.publish_async("runs", record)
    await stream.publish_async_completed()
    took = time.perf_counter() - began
    assert (await stream.stream_info("runs")).state.messages == len(records)
    print(len(records) / took)
    await connection.close()

asyncio.run(main())
"""
SCHEDULES = [f"plant/job-{n}" for n in range(20)]


def records(count, seed):
    return (record for record, _ in past_runs(count, seed, SCHEDULES))


async def flush(site, name, count, seed):
    await fill_outbox(site.folder / name, records(count, seed))
    hub_cpu = cpu_seconds(site.hub)
    agent = await site.start_agent(name)
    while not any(a.name == name and not a.backlog for a in await site.client.list_agents()):
        assert agent.process.poll() is None, agent.output
        await asyncio.sleep(0.03)
    ended, hub_cpu = time.time(), cpu_seconds(site.hub) - hub_cpu
    joined, *_ = [event async for event in site.client.events(family="agent", agent=name)]
    rate = count / (ended - joined.time.timestamp())
    print(
        f"Shiftbell, {count:,} records: {rate:,.0f} a second; peak memory "
        f"{memory_mib(agent, 'VmHWM'):.0f} MiB on the agent and "
        f"{memory_mib(site.hub, 'VmHWM'):.0f} MiB on the hub; "
        f"{hub_cpu / count * 1e6:.1f} µs of the hub's CPU a record"
    )
    await agent.stop()
    return rate


async def jetstream(site, count, seed):
    server, python = shutil.which("nats-server"), os.environ.get("NATS_PYTHON")
    if not (server and python):
        print("JetStream: not run. It needs nats-server on PATH, and $NATS_PYTHON.")
        return None
    options = ["-js", "-sd", site.folder / "nats", "-a", "127.0.0.1", "-p", "-1"]
    await site.start(*options, "--ports_file_dir", site.folder, program=server).printed("is ready")
    (ports,) = await eventually(lambda: [p.read_text() for p in site.folder.glob("*.ports")])
    published = subprocess.run(
        [python, "-c", PUBLISHER, json.loads(ports)["nats"][0]],
        input="".join(f"{msgspec.msgpack.encode(r).hex()}\n" for r in records(count, seed)),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    rate = float(published.stdout)
    print(f"JetStream, {count:,} records: {rate:,.0f} a second")
    return rate


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the records")
    parser.add_argument("--records", type=int, default=200_000)
    parser.add_argument("--database", help="an empty PostgreSQL database for the hub")
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    options = parser.parse_args()
    count = options.records // 10 if options.quick else options.records
    print(f"Seed {options.seed}")
    async with site_with_hub(
        *(["--database", options.database] if options.database else [])
    ) as site:
        # The smaller run is there to compare memory with.
        await flush(site, "small", count // 5, options.seed + 1)
        ours = await flush(site, "large", count, options.seed)
        stored = await runs_on_hub(site)
        assert stored == count + count // 5, stored
        if theirs := await jetstream(site, count, options.seed):
            print(f"Ratio: {ours / theirs:.2f}x (goal: 2x or more)")


if __name__ == "__main__":
    asyncio.run(main())
