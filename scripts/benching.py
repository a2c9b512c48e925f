"""What the benchmarks share: real processes, lifelike runs, and Linux's counters."""

import os
import random
import statistics
import sys
import tempfile
import time
import uuid
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from shiftbell.clock import Clock
from shiftbell.records import Chunk, Piece, Record, pack
from shiftbell.times import MINUTE
from shiftbell_agent.store import DEFAULT_MAX_DISK, Store
from tests.support.postgres import postgres_server
from tests.support.proxy import Proxy
from tests.support.site import INSTALLED, Site
from tests.support.waiting import eventually

__all__ = ["Proxy", "Site", "eventually", "postgres_server"]


@asynccontextmanager
async def site_with_hub(*options):
    """Agents run $SHIFTBELL, if that is set. TMPDIR must be on a real disk."""
    with tempfile.TemporaryDirectory(prefix="shiftbell-bench-") as folder:
        async with Site(Path(folder), os.environ.get("SHIFTBELL", INSTALLED)) as site:
            await site.start_hub(*options)
            yield site


def one_run(schedule, tick, source):
    """The record and the output of a run that printed one line."""
    run_id = str(uuid.UUID(int=tick << 80 | source.getrandbits(80)))
    began, ended = tick + source.randrange(1, 5), tick + source.randrange(5, 900)
    code = 3 if source.random() < 0.02 else 0
    message = f"The command exited with {code}."
    outcome = "failed" if code else "succeeded"
    pieces = [
        Piece(ended, "stdout", b"Line 3 is at %.2f degrees.\n" % source.uniform(20, 90)),
        Piece(ended, "system", f"{message}\n".encode()),
    ]
    return (
        Record(run_id, schedule, "0.1.0", "cron", outcome, message, ended, tick, began, code, 1),
        Chunk(run_id, schedule, ended, ended, 0, 2, pack(pieces)),
    )


def past_runs(count, seed, schedules=("plant/check",)):
    """Runs up to now, each schedule's a minute apart."""
    source = random.Random(seed)
    start = (Clock().now() // MINUTE - count // len(schedules)) * MINUTE
    for n in range(count):
        yield one_run(schedules[n % len(schedules)], start + n // len(schedules) * MINUTE, source)


async def fill_outbox(folder, items):
    store = await Store.open(folder, DEFAULT_MAX_DISK, Clock())
    for n, item in enumerate(items):
        store.add(item)
        if n % 5000 == 0:
            await store.commit()
    await store.close()


async def runs_on_hub(site):
    since = datetime.now(UTC) - timedelta(days=365)
    return sum(schedule.runs for schedule in await site.client.metrics(since=since))


def counter(service, file, name):
    lines = Path(f"/proc/{service.process.pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def memory_mib(service, name="VmRSS"):
    return counter(service, "status", name) / 1024


def cpu_seconds(service):
    return time.clock_gettime(~service.process.pid << 3 | 2)  # as clock_getcpuclockid() makes it


def spread(milliseconds):
    if not (ordered := sorted(milliseconds)):
        return "no samples"
    worst = ordered[min(len(ordered) * 99 // 100, len(ordered) - 1)]
    return f"median {statistics.median(ordered):.1f} ms, 99th percentile {worst:.1f} ms"
