"""Play seeded fault stories against the rules of one copy at a time.

python scripts/simulate.py                 100,000 seeds, from a fresh one
python scripts/simulate.py --replay 4711   one seed, with its trace
"""

import argparse
import os
import random
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import batched

from simulation.story import play
from simulation.world import DoubleRunError, NoProgressError


def play_all(seeds):
    totals, failures, began = Counter(), [], time.process_time()
    for seed in seeds:
        try:
            world = play(seed)
        except (DoubleRunError, NoProgressError) as error:
            totals[type(error)] += 1
            failures.append(f"Seed {seed}: {error}")
        else:
            totals.update(ticks=len(world.ran), takeovers=world.takeovers)
    totals["cpu"] = time.process_time() - began
    return totals, failures


def replay(seed):
    trace = []
    try:
        play(seed, trace)
    except (DoubleRunError, NoProgressError) as error:
        print(*trace, error, sep="\n")
        return 1
    print(*trace, sep="\n")
    return 0


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=100_000, help="how many")
    parser.add_argument("--quick", action="store_const", dest="seeds", const=500)
    parser.add_argument("--first", type=int, default=random.randrange(10**9))
    parser.add_argument("--jobs", type=int, default=os.process_cpu_count())
    parser.add_argument("--replay", type=int, metavar="SEED")
    options = parser.parse_args()
    if options.replay is not None:
        return replay(options.replay)

    seeds = range(options.first, options.first + options.seeds)
    totals, failures = Counter(), []
    with ProcessPoolExecutor(options.jobs) as pool:
        for counted, failed in pool.map(play_all, batched(seeds, 250, strict=False)):
            totals.update(counted)
            failures += failed
    print(*failures[:20], sep="\n", end="\n" if failures else "")
    print(
        f"Seeds {seeds[0]} to {seeds[-1]}: {totals['ticks']:,} ticks, "
        f"{totals['takeovers']:,} takeovers, {totals[DoubleRunError]} double runs, "
        f"{totals[NoProgressError]} without progress, {totals['cpu']:.0f} s of CPU."
    )
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
