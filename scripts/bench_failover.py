#!/usr/bin/env python3
"""What each fault costs a per-second schedule on a real hub and two real agents.

The schedule has the default catch-up rule, and each run writes its own stamp, so a tick counts as
lost unless its command really ran.
"""

import argparse
import asyncio
import random
import signal
import statistics
import tempfile
from pathlib import Path

from benching import cpu_seconds, spread
from shiftbell.api.deploying import DeploymentSpec
from shiftbell.clock import Clock
from shiftbell.schedule import Schedule
from shiftbell.times import MINUTE, SECOND
from tests.lead.plant import ENV, NAME, plant_in
from tests.support.waiting import eventually

now = Clock().now


async def takeovers(plant, source, count):
    spans, lost = [], []
    for _ in range(count):
        leader, standby = await plant.armed()
        await asyncio.sleep(1 + source.random() * 2)
        killed_at = now()
        leader.service.kill()
        await plant.runs_on(standby, after=killed_at)
        spans.append((now() - killed_at) / SECOND)
        lost.append(len(plant.ticks_not_run(killed_at, plant.stamps[-1].tick)))
        leader.service.start()
    print(
        f"SIGKILL of the leader, {count} times: the standby runs ticks after a median of "
        f"{statistics.median(spans):.1f} s, at worst {max(spans):.1f} s (goal 12 s). "
        f"At most {max(lost)} ticks were unknown or missed."
    )


async def ticks_lost(plant, what, fault):
    await plant.armed()
    began = now()
    await fault()
    ended = now()
    await eventually(lambda: plant.stamps[-1].tick > ended + SECOND)
    lost = plant.ticks_not_run(began, ended)
    print(f"{what}: {len(lost)} of {(ended - began) // SECOND} ticks lost (goal 0).")


async def faults(plant, source, seconds, restarts):
    site = plant.site

    async def freeze():
        site.hub.signal(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        site.hub.signal(signal.SIGCONT)
        await asyncio.sleep(3)

    async def kill():
        site.hub.kill()
        await asyncio.sleep(seconds)
        await site.restart_hub()
        await plant.armed()

    async def restart_in_turn():
        for _ in range(restarts):
            leader, _ = await plant.armed()
            await asyncio.sleep(source.random())
            await leader.service.stop()
            leader.service.start()

    await ticks_lost(plant, "Hub frozen", freeze)
    await ticks_lost(plant, "Hub dead", kill)
    await ticks_lost(plant, f"Leader restarted {restarts} times", restart_in_turn)


async def lateness(plant, seconds):
    """One agent leads both schedules, on alternate seconds, so they meet the same load."""
    await plant.armed()
    await plant.site.client.undeploy(NAME, ENV)
    schedules = [
        Schedule(name=f"plant/{name}", cron=f"{n}/2 * * * * ?", command="true", **fields)
        for n, (name, fields) in enumerate(
            {"paired": {}, "lone": {"when_hub_unreachable": "keepLeading"}}.items()
        )
    ]
    await plant.site.client.apply(schedules, deploy_to=ENV)
    await asyncio.sleep(seconds + 2)
    for schedule in schedules:
        events = plant.site.client.events(ENV, "schedule", schedule.name, with_body=True)
        late = [plant.lateness_of(event.body) async for event in events if event.body["started_at"]]
        print(f"Start of {schedule.name} after its tick: {spread(late[1:])}.")


async def many_schedules(plant, count, seconds):
    """They are paused, so what is left is the cost of asking and granting."""
    client = plant.site.client
    names = [f"many/job-{n}" for n in range(count)]
    await client.apply([Schedule(name=n, every=SECOND, command="true") for n in names])
    paused = [DeploymentSpec(name, ENV, state="paused") for name in names]
    await client.apply([], deployments=paused)

    async def all_armed():
        placements = [p for p in await client.placements(ENV) if p.schedule.startswith("many/")]
        return all(placement.failover_armed for placement in placements) and placements

    began = now()
    standby = plant.nodes[(await eventually(all_armed))[0].standby]
    armed_after = (now() - began) / SECOND
    services = plant.site.hub, *(node.service for node in plant.nodes.values())
    before, asked = [cpu_seconds(service) for service in services], standby.inlink.carried["up"]
    await asyncio.sleep(seconds)
    shares = [(cpu_seconds(s) - used) / seconds for s, used in zip(services, before, strict=True)]
    print(
        f"{count:,} paired per-second schedules: armed after {armed_after:.1f} s. Grants take "
        f"{shares[0]:.1%} of a core on the hub, {shares[1]:.1%} and {shares[2]:.1%} on the agents, "
        f"and {(standby.inlink.carried['up'] - asked) / seconds / 1024:.0f} KiB a second in asks."
    )


async def main(options):
    print(f"Seed {options.seed}")
    source, quick = random.Random(options.seed), options.quick
    with tempfile.TemporaryDirectory(prefix="shiftbell-bench-") as folder:
        async with plant_in(Path(folder)) as plant:
            await plant.pair(catch_up="latest", catch_up_window=MINUTE, overlap="skip")
            await faults(plant, source, seconds=8 if quick else 30, restarts=2 if quick else 10)
            await takeovers(plant, source, 1 if quick else 4)
            await lateness(plant, 8 if quick else 60)
            await many_schedules(plant, 1000, 4 if quick else 30)
    print("No tick ran twice.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    asyncio.run(main(parser.parse_args()))
