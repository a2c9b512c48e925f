#!/usr/bin/env python3
"""Times everything that users call: each command, form, HubClient call, route and page.

Each is timed on a small input, a usual one and one ten times larger, and the worst come first.
Figures are CPU time: the caller's and its children's, plus the hub's. Commands run on a terminal,
and "silent" is the longest that it stood still. The script fails if it leaves anything out.
It needs Linux, GNU time and PostgreSQL.
"""

import argparse
import asyncio
import random
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benching import postgres_server
from everything import calls, commands, forms, inventory, pages
from everything.stage import SIZES, Stage

PARTS = {
    "forms": forms.every_form,
    "host": commands.on_one_host,
    "calls": calls.every_call,
    "pages": pages.every_page,
    "fleet": commands.on_a_fleet,
    "hub": commands.on_a_stopped_hub,  # last, since it stops the hub
}
MOST_GROWTH = 12  # ten times the input, and some noise
MOST_SILENCE = 1.5  # the spinner is due after a second, and Python must start first


def print_table(samples, top):
    def cpu_ms(by_size):
        return [statistics.median(s.cpu for s in taken) * 1000 for taken in by_size.values()]

    print(f"{'CPU ms':52}{'small':>8}{'usual':>8}{'large':>8}{'growth':>8}   peak MiB  silent s")
    for name, by_size in sorted(samples.items(), key=lambda row: -cpu_ms(row[1])[-1])[:top]:
        small, usual, large = cpu_ms(by_size)
        line = f"{name:52}{small:8.1f}{usual:8.1f}{large:8.1f}{large / usual:7.1f}x"
        before, after = by_size["usual"][0], by_size["large"][0]
        if after.peak_mib:
            line += f"{before.peak_mib:5.0f} >{after.peak_mib:4.0f}{after.silence:10.1f}"
        if large / usual > MOST_GROWTH:
            line += "  grows faster than its input"
        if after.silence > MOST_SILENCE:
            line += "  shows no progress"
        print(line)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--top", type=int, help="print only this many of the worst")
    parser.add_argument("--keep", type=Path, help="a new folder to leave the inputs in")
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    options = parser.parse_args()
    print(f"Seed {options.seed}")
    samples = defaultdict(dict)
    with tempfile.TemporaryDirectory() as temporary, postgres_server() as postgres:
        folder = (options.keep or Path(temporary)).resolve()
        for size in SIZES:
            print(size, flush=True)
            async with Stage(folder / size.name, size, options.seed, postgres) as stage:
                for name, part in PARTS.items():
                    if name in options.parts:
                        await part(stage)
            for name, taken in stage.samples.items():
                samples[name][size.name] = taken
        print_table(samples, options.top)
        if set(options.parts) == set(PARTS) and (
            missing := await inventory.left_out(stage, folder / "inventory")
        ):
            sys.exit(f"Not timed: {', '.join(missing)}.")


if __name__ == "__main__":
    asyncio.run(main())
