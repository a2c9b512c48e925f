#!/usr/bin/env python3
"""What a connected agent costs a host with an SD card and a metered link, from outside it.

Disk writes are the kernel's count for the process. Traffic is the kernel's count for its sockets,
plus 52 bytes of TCP and IP for each packet and 22 of TLS for each that has data. It needs Linux,
`ss`, and `cc` to slow syncs down. Each scene has a hub of its own. Those that mostly wait run
beside the others, which take turns.
"""

import argparse
import asyncio
import json
import random
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from itertools import chain, repeat
from operator import not_

from benching import (
    Proxy,
    counter,
    eventually,
    fill_outbox,
    memory_mib,
    past_runs,
    runs_on_hub,
    site_with_hub,
    spread,
)
from shiftbell.errors import NotFoundError
from shiftbell_agent.store import DEFAULT_MAX_DISK

STAMP = 'date "+$SHIFTBELL_SCHEDULED_AT %s.%N" >> stamps'
SLOW_SYNC = """
#include <sys/syscall.h>
#include <unistd.h>
int fsync(int file) { usleep(50000); return syscall(SYS_fsync, file); }
int fdatasync(int file) { usleep(50000); return syscall(SYS_fdatasync, file); }
"""


async def agent_running(site, script, count=1, **trigger):
    """A connected agent with schedules from the hub. Its own output goes to no disk."""
    documents = [
        {
            "apiVersion": "shiftbell/v1",
            "kind": "schedule",
            "metadata": {"name": f"job-{n}", "project": "plant"},
            "spec": {"command": "/bin/sh", "args": ["-c", script], **trigger},
        }
        for n in range(count)
    ]
    (site.folder / "jobs.yaml").write_text("\n---\n".join(map(json.dumps, documents)))
    await site.run("run", "jobs.yaml", "--env", "devtest", "--no-logs")
    agent = await site.start_agent("edge", stdout=subprocess.DEVNULL)
    await eventually(site.client.list_agents)
    return agent


def costs(agent):
    """Bytes written, sent and received so far."""
    listing = subprocess.run(["ss", "-tinpOH"], capture_output=True, text=True, check=True).stdout
    tcp = Counter()
    for line in listing.splitlines():
        if f"pid={agent.process.pid}," in line:
            tcp.update({name: int(value) for name, value in re.findall(r"(\w+):(\d+)", line)})
    return (
        counter(agent, "io", "write_bytes"),
        tcp["bytes_sent"] + 52 * tcp["segs_out"] + 22 * tcp["data_segs_out"],
        tcp["bytes_received"] + 52 * tcp["segs_in"] + 22 * tcp["data_segs_in"],
    )


async def costs_over(agent, seconds):
    before = costs(agent)
    await asyncio.sleep(seconds)
    return [after - earlier for earlier, after in zip(before, costs(agent), strict=True)]


async def idle(site, options):
    agent = await agent_running(site, "true", cron="0 0 0 1 1 ? 2099")
    await asyncio.sleep(10)
    seconds = 60 if options.quick else 240
    written, sent, received = await costs_over(agent, seconds)
    print(
        f"Idle for {seconds} s: {written} bytes written (goal: 0); "
        f"{(sent + received) * 86_400 / seconds / 1e6:.2f} MB of traffic a day (goal: under 2); "
        f"{memory_mib(agent):.1f} MiB of memory"
    )


async def pair(site, options):
    """The traffic is that to the hub and that between the two, which may share a cheap LAN."""
    seconds = 60 if options.quick else 240
    edge = await agent_running(site, "true", cron="0 0 0 1 1 ? 2099")
    agents = {"edge": edge, "other": await site.start_agent("other", stdout=subprocess.DEVNULL)}

    async def armed():
        return [each for each in await site.client.placements("devtest") if each.failover_armed]

    [placement] = await eventually(armed)
    await asyncio.sleep(10)
    roles = {"leader": agents[placement.leader], "standby": agents[placement.standby]}
    measured = await asyncio.gather(*(costs_over(agent, seconds) for agent in roles.values()))
    for role, (written, sent, received) in zip(roles, measured, strict=True):
        print(
            f"An idle {role} for {seconds} s: {written} bytes written; "
            f"{(sent + received) * 86_400 / seconds / 1e6:.1f} MB of traffic a day"
        )


async def run(site, options):
    # Far enough apart that no two runs share a commit.
    period, count = 4, 5 if options.quick else 60
    agent = await agent_running(site, "echo Line 3 is at 71.25 degrees.", every=f"{period}s")
    await eventually(lambda: runs_on_hub(site))
    await asyncio.sleep(period - time.time() % period + 3)
    before = await runs_on_hub(site)
    written, sent, received = await costs_over(agent, period * count)
    runs = await runs_on_hub(site) - before
    print(
        f"Each of {runs} runs that print a line: {written / runs / 1024:.1f} KiB written (goal: "
        f"under 32); {sent / runs:.0f} bytes sent (goal: under 1,024), "
        f"{received / runs:.0f} received"
    )


async def month(site, options):
    # Twice the speed and twice the drops: as many bytes cross between two, in half the time.
    days, haste = (1, 12) if options.quick else (31, 2)
    count = days * 1440
    await fill_outbox(site.folder / "edge", chain.from_iterable(past_runs(count, options.seed)))
    size = sum(path.stat().st_size for path in (site.folder / "edge").iterdir())
    *_, (last, _) = past_runs(count, options.seed)
    async with Proxy(site.port) as proxy:
        proxy.bytes_a_second = 8000 * haste
        await site.start_agent("edge", url=proxy.url)
        began, drops = time.monotonic(), 0
        while not await last_line_arrived(site, last.run_id):
            await asyncio.sleep(1)
            if time.monotonic() - began > (drops + 1) * 60 / haste:
                proxy.drop()
                drops += 1
        took = time.monotonic() - began
    lines = sum([1 async for _ in site.client.logs("plant/check")])
    assert (await runs_on_hub(site), lines) == (count, 2 * count)
    print(
        f"{days} days offline at a run a minute: {size / 2**20:.1f} MiB, "
        f"{size / DEFAULT_MAX_DISK:.1%} of the default budget; drained at {64 * haste} kbit/s "
        f"through {drops} drops in {took:.0f} s, so {took * haste:.0f} s at 64 kbit/s; "
        f"{proxy.carried['up'] / count:.0f} bytes a run"
    )


async def last_line_arrived(site, run_id):
    try:
        return any(
            [line.run_id == run_id async for line in site.client.logs("plant/check", last=1)]
        )
    except NotFoundError:
        return False


async def sync(site, options):
    shim = site.folder / "slow-sync.so"
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", shim]
    subprocess.run(compiler, input=SLOW_SYNC, text=True, check=True)
    agent = await agent_running(site, STAMP, every="1s")
    for label, preload in (("as they are", ""), ("slowed to 50 ms", str(shim))):
        await agent.stop()
        agent.env["LD_PRELOAD"] = preload
        agent.start()
        await asyncio.sleep(4)
        late = await lateness(site, asyncio.sleep(8 if options.quick else 30))
        print(f"With syncs {label}: {late}")


async def backlog(site, options):
    count = 200_000 if options.quick else 1_000_000
    agent = await agent_running(site, STAMP, every="1s")
    await agent.stop()
    schedules = [f"plant/old-{n}" for n in range(20)]
    await fill_outbox(
        site.folder / "edge", (r for r, _ in past_runs(count, options.seed, schedules))
    )

    async def backlog_is(test):
        return test((await site.client.list_agents())[0].backlog)

    agent.start()
    await eventually(lambda: backlog_is(bool))
    late = await lateness(site, eventually(lambda: backlog_is(not_), patience=900))
    print(f"While {count:,} records are sent: {late}; {memory_mib(agent, 'VmHWM'):.0f} MiB at most")


async def lateness(site, meanwhile):
    stamps = site.folder / "stamps"
    stamps.write_text("")
    await meanwhile
    late = [
        (float(began) - datetime.fromisoformat(tick).timestamp()) * 1000
        for tick, began in map(str.split, stamps.read_text().splitlines())
    ]
    return f"{len(late)} ticks were late by {spread(late)}"


async def memory(site, options):
    total, schedules = (2000, 200) if options.quick else (100_000, 800)
    agent = await agent_running(site, "echo done", count=schedules, every="1s")
    samples, runs, deadline = [], 0, time.monotonic() + 160
    while runs < total and time.monotonic() < deadline:
        await asyncio.sleep(1)
        runs = await runs_on_hub(site)
        if runs >= total * (len(samples) + 1) // 10:
            samples.append(f"{memory_mib(agent):.1f} at {runs:,}")
    print(f"Memory in MiB over {runs:,} of {total:,} runs: {', '.join(samples)}")


SCENES = {scene.__name__: scene for scene in (idle, pair, run, month, memory, sync, backlog)}
BUSY = {"memory", "sync", "backlog"}  # they need the CPU, or time what others would disturb


def play(names, options):
    async def in_turn():
        for name in names:
            async with site_with_hub() as site:
                await SCENES[name](site, options)
            sys.stdout.flush()

    asyncio.run(in_turn())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one minute, in place of five")
    parser.add_argument("--scenes", nargs="+", choices=SCENES, default=list(SCENES))
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    options = parser.parse_args()
    print(f"Seed {options.seed}", flush=True)
    lanes = [[name] for name in options.scenes if name not in BUSY]
    lanes.append([name for name in options.scenes if name in BUSY])
    with ProcessPoolExecutor(len(lanes)) as pool:
        list(pool.map(play, lanes, repeat(options)))


if __name__ == "__main__":
    main()
