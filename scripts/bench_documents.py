"""Time `validate`, `next` and `--help` beside cronstable's check of the same jobs.

Each figure is the median CPU time of real processes, run in turn. cronstable is found on PATH.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path


def write_jobs(folder, count, rng):
    jobs = [
        (f"job-{n}", f"{rng.randrange(60)} {rng.randrange(24)} * * *", f"echo {rng.random()}")
        for n in range(count)
    ]
    ours, theirs = folder / f"ours-{count}.yaml", folder / f"theirs-{count}.yaml"
    ours.write_text(
        "---\n".join(
            f"apiVersion: shiftbell/v1\nkind: schedule\nmetadata: {{ name: {name}, project: b }}\n"
            f'spec:\n  cron: "{cron}"\n  command: sh\n  args: {json.dumps(["-c", script])}\n'
            for name, cron, script in jobs
        )
    )
    theirs.write_text(
        "jobs:\n"
        + "".join(
            f'  - name: {name}\n    schedule: "{cron}"\n    command: {script}\n'
            for name, cron, script in jobs
        )
    )
    return ours, theirs


def cpu_of(argv):
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(map(str, argv))} exited with {process.returncode}.")
    return usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes and few rounds")
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    options = parser.parse_args()
    shiftbell, peer = shutil.which("shiftbell"), shutil.which("cronstable")
    if not (shiftbell and peer):
        sys.exit("Put shiftbell and cronstable on PATH.")
    rng, rounds = random.Random(options.seed), 3 if options.quick else 9

    print(f"seed {options.seed}\n{'':24}{'CPU ms':>10}{'cronstable':>12}{'ratio':>8}")
    with tempfile.TemporaryDirectory() as folder:
        for count in (1, 200) if options.quick else (1, 500, 5000):
            ours, theirs = write_jobs(Path(folder), count, rng)
            cases = {f"validate, {count} jobs": ["validate", ours]}
            if count == 1:
                cases |= {"next": ["next", "0 2 * * *"], "--help": ["--help"]}
            for title, args in cases.items():
                pairs = [
                    (cpu_of([shiftbell, *args]), cpu_of([peer, "-v", "-c", theirs]))
                    for _ in range(rounds)
                ]
                mine, other = (statistics.median(side) for side in zip(*pairs, strict=True))
                print(f"{title:24}{mine * 1000:10.0f}{other * 1000:12.0f}{mine / other:8.2f}")


if __name__ == "__main__":
    main()
