#!/usr/bin/env python3
"""Kill each of two hubs in turn, under load. No leader may change, and no promise may break."""

import argparse
import asyncio
import random
import signal
import sys
import tempfile
from pathlib import Path

from campaign.audit import audit, ticks_in
from campaign.factory import factory_in
from tests.support.postgres import new_database, postgres_server

DOWN_SECONDS = 1, 45  # on both sides of every timer that could move a lead
UP_SECONDS = 5


async def main(options):
    print(f"Seed {options.seed}")
    source = random.Random(options.seed)
    with postgres_server(durable=True) as server, tempfile.TemporaryDirectory() as folder:
        database = await new_database(server)
        async with factory_in(Path(folder), hubs=2, database=database) as factory:
            for turn in range(options.kills):
                hub = factory.hubs[turn % 2]
                with hub.suffering("off"):
                    hub.end(signal.SIGKILL)
                    await asyncio.sleep(source.uniform(*DOWN_SECONDS))
                await asyncio.sleep(UP_SECONDS)
            accounts, violations = await audit(factory)
            changes = await factory.leader_changes()
    print(f"{options.kills} kills, {len(changes)} changes of leader, {len(violations)} violations")
    print(f"Ticks: {dict(accounts.outcomes())}")
    for record in accounts.records:
        if record.outcome == "missed" and ticks_in(record)[-1] in accounts.ticks:
            print(f"{record.schedule}: {record.message}")
    print(*changes, *violations, sep="\n")
    return 1 if changes or violations else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--quick", dest="kills", action="store_const", const=2)
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    sys.exit(asyncio.run(main(parser.parse_args())))
