#!/usr/bin/env python3
"""A real hub and three real agents go through seeded faults, and the promises are checked.

No tick runs twice, no record is lost or repeated, each agent's records are in order, every tick
has exactly one record, and memory and descriptors stay flat. A seed fixes the faults, but not the
moment at which each one catches a process.
"""

import argparse
import asyncio
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from campaign.audit import audit
from campaign.factory import factory_in
from campaign.faults import STORM_SIZE, plan_storm, weather
from shiftbell.clock import Clock
from shiftbell.times import format_time
from tests.support.postgres import new_database, postgres_server

PACE = 0.25  # a leader is replaced after 2 s of silence, so that short faults cause takeovers
CALM_SECONDS = 8  # at most, between storms, for pairs to form again
DEADLY_SHARE = 0.7  # after that no process is ended, so that a leak has time to show
MOST_GROWTH = 1.15
MOST_NEW_DESCRIPTORS = 4
MOST_SHOWN = 40
OWN_MOUNTS = "SHIFTBELL_CAMPAIGN_HAS_OWN_MOUNTS"


async def calm(factory, seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and not await factory.is_armed():
        await asyncio.sleep(0.25)


async def storms(factory, source, count, diary, *, deadly):
    def tell(text):
        print(format_time(Clock().now()), text, file=diary, flush=True)

    kinds = Counter()
    while left := count - kinds.total():
        storm = plan_storm(source, factory, min(left, STORM_SIZE), deadly=deadly)
        await weather(factory, storm, tell)
        kinds.update(fault.kind.__name__ for fault in storm)
        tell("calm")
        await calm(factory, CALM_SECONDS)
    return kinds


async def footprints(factory):
    """The least of several looks, as runs and connections come and go."""
    looks = []
    for _ in range(30):
        looks.append([machine.footprint() for machine in factory.machines])
        await asyncio.sleep(0.1)
    return [tuple(map(min, zip(*own, strict=True))) for own in zip(*looks, strict=True)]


def compare_footprints(factory, before, after):
    for machine, (mib, files), (mib_now, files_now) in zip(
        factory.machines, before, after, strict=True
    ):
        text = f"{machine.name}: {mib:.1f} to {mib_now:.1f} MiB, {files} to {files_now} descriptors"
        print(f"  {text}")
        if mib_now > mib * MOST_GROWTH or files_now > files + MOST_NEW_DESCRIPTORS:
            yield f"Grew: {text}"


async def campaign(factory, options, diary):
    source, began = random.Random(options.seed), time.monotonic()
    deadly = round(options.faults * DEADLY_SHARE)
    kinds = await storms(factory, source, deadly, diary, deadly=True)
    await audit(factory, patience=options.patience)  # lets all settle, and warms the hub up
    before = await footprints(factory)
    kinds += await storms(factory, source, options.faults - deadly, diary, deadly=False)
    accounts, violations = await audit(factory, patience=options.patience)
    causes = Counter(change["cause"] for change in await factory.leader_changes())
    print(f"{kinds.total():,} faults in {time.monotonic() - began:.0f} s: {listed(kinds)}")
    print(f"{causes.total():,} changes of leader: {listed(causes)}")
    print(f"{len(accounts.stamps):,} stamps and {len(accounts.records):,} records")
    print(f"{accounts.outcomes().total():,} ticks: {listed(accounts.outcomes())}")
    print(f"Over the last {options.faults - deadly} faults, in which no process was ended:")
    return violations + list(compare_footprints(factory, before, await footprints(factory)))


def listed(counts):
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.most_common())


async def main(options):
    folder = Path(tempfile.mkdtemp(prefix="shiftbell-campaign-"))
    print(f"Seed {options.seed}, in {folder}", flush=True)
    with (
        postgres_server() if options.two_hubs else nullcontext() as server,
        (folder / "faults.log").open("w") as diary,
    ):
        async with factory_in(
            folder,
            pace=options.pace,
            hubs=2 if server else 1,
            database=server and await new_database(server),
            small_disks=not options.no_mounts,
        ) as factory:
            violations = await campaign(factory, options, diary)
            if violations and factory.small_disks:
                for machine in factory.machines:
                    shutil.copytree(machine.state_dir, folder / f"{machine.name}-state")
    if not violations:
        shutil.rmtree(folder)
        print("Every promise held.")
        return 0
    (folder / "violations.log").write_text("\n".join(violations) + "\n")
    print(*violations[:MOST_SHOWN], sep="\n")
    print(f"{len(violations):,} violations. The logs and stores are kept in {folder}.")
    return 1


def enter_own_mounts():
    """Start again in a mount namespace, where each process can have a small disk to fill."""
    if not os.environ.get(OWN_MOUNTS):
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        command = ["unshare", "--mount", *user, sys.executable, *sys.argv]
        os.execvpe("unshare", command, os.environ | {OWN_MOUNTS: "1"})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--quick", dest="faults", action="store_const", const=70)
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    parser.add_argument("--pace", type=float, default=PACE, help="multiplies the waits for silence")
    parser.add_argument("--two-hubs", action="store_true", help="on PostgreSQL")
    parser.add_argument("--no-mounts", action="store_true", help="writes fail, but no disk fills")
    parser.add_argument("--patience", type=float, default=90, help="seconds for things to settle")
    options = parser.parse_args()
    if not options.no_mounts:
        enter_own_mounts()
    sys.exit(asyncio.run(main(options)))
