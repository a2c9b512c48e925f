"""Times the hub's answers with 1,000,000 records and 10,000,000 lines stored.

The store is filled through the code that ingests batches, and then a real hub process serves it.
Each figure is a whole request over loopback, including the client's decoding.
"""

import argparse
import asyncio
import random
import statistics
import tempfile
import time
import uuid
from contextlib import aclosing
from datetime import datetime
from pathlib import Path

from benching import Site
from shiftbell.api.observing import Events, Logs
from shiftbell.records import Chunk, Piece, Record, pack
from shiftbell.schedule import Schedule
from shiftbell.times import DAY, HOUR, MINUTE, to_datetime
from shiftbell.wire.features import FEATURES
from shiftbell_hub.history import adding
from shiftbell_hub.hub import HubOptions
from shiftbell_hub.server import serving
from shiftbell_hub.tables.agents import agents, holdings
from shiftbell_hubclient import HubClient

ENV = "production"
GOAL_MS = 50
BATCH = 5000
LINES_PER_RUN = 10
SPAN = 7 * DAY
BUSY = "plant/job-0"  # has a tenth of all runs, and one of 1,000,000 lines
WORDS = ["copied", "checked", "pallet", "sensor", "batch", "order", "press", "oven", "valve", "ok"]


def make_runs(rng, sizes, now):
    """Batches of one agent's records and chunks, as its backlog would bring them."""
    texts = [
        "".join(
            f"{' '.join(rng.choices(WORDS, k=6))} {rng.getrandbits(32)}\n"
            for _ in range(LINES_PER_RUN)
        ).encode()
        for _ in range(1000)
    ]
    for first in range(0, sizes.records, BATCH):
        agent = first // BATCH % sizes.agents
        records, chunks = [], []
        for n in range(first, min(first + BATCH, sizes.records)):
            name = BUSY if n % 10 == 0 else f"plant/job-{rng.randrange(sizes.schedules)}"
            tick = (now - SPAN + n * SPAN // sizes.records) // 1000 * 1000
            end, run_id = tick + int(rng.lognormvariate(5, 1)), str(uuid.uuid7())
            code = 3 if rng.random() < 0.02 else 0
            ending = ("failed" if code else "succeeded", f"The command exited with {code}.")
            records.append(Record(run_id, name, "0.1.0", "cron", *ending, end, tick, tick, code, 1))
            data = pack([Piece(end, "stdout", rng.choice(texts))])
            chunks.append(Chunk(run_id, name, end, end, 0, LINES_PER_RUN, data))
        yield f"host-{agent}", records, chunks


def long_run(lines, now):
    for first in range(0, lines, 10_000):
        rows = [b"row %d is in order\n" % n for n in range(first, min(first + 10_000, lines))]
        data = pack([Piece(now, "stdout", b"".join(rows))])
        yield Chunk("long-run", BUSY, now, now, first, len(rows), data)


def add_agents(tx, sizes):
    shared = {"env": ENV, "version": "0.1.0", "features": " ".join(FEATURES)}
    for n in range(sizes.agents):
        own = {"identity": f"host-{n}", "name": f"host-{n}", "labels": f'{{"cell": "{n}"}}'}
        tx.upsert(agents, shared | own | {"last_contact": tx.now})
    for n in range(sizes.schedules):
        held = {"identity": f"host-{n % sizes.agents}", "schedule": f"plant/job-{n}"}
        tx.upsert(holdings, held | {"version": "0.1.0", "changed_at": tx.now})


async def fill(folder, sizes, rng):
    """Make a hub's store, and return how many records a second it took in."""
    async with (
        serving(HubOptions(state_dir=folder, port=0, database=sizes.database)) as hub,
        HubClient(hub.url, (folder / "admin.token").read_text()) as client,
    ):
        now = hub.clock.now()
        await client.set_environment(ENV, 2**40, 2**40)
        schedules = [
            Schedule(
                name=f"plant/job-{n}",
                cron=f"{n % 60} * * * *",
                command="true",
                requirements={"cell": str(n % sizes.agents)},
            )
            for n in range(sizes.schedules)
        ]
        await client.apply(schedules, deploy_to=ENV)
        await hub.db.write(add_agents, sizes)
        spent = 0.0
        for agent, records, chunks in make_runs(rng, sizes, now):
            start = time.perf_counter()
            await hub.db.write(adding.add_records, ENV, agent, records)
            spent += time.perf_counter() - start
            await hub.db.write(adding.add_chunks, ENV, agent, chunks)
        long = list(long_run(sizes.records, now - DAY))
        await hub.db.write(adding.add_chunks, ENV, "host-0", long)
        return sizes.records / spent


async def timed(ask):
    start = time.perf_counter()
    await ask()
    return (time.perf_counter() - start) * 1000


async def measure(client, repeats):
    async def whole(request):
        return [item async for batch in client.batches(request) for item in batch]

    async def first_batch(request):
        async with aclosing(client.batches(request)) as batches:
            return await anext(batches)

    def ago(span):
        return to_datetime(time.time_ns() // 1_000_000 - span)

    [old] = await whole(
        Events(ENV, "schedule", BUSY, until=ago(SPAN - DAY), last=1, with_body=True)
    )
    tick = datetime.fromisoformat(old.body["scheduled_at"])
    questions = {
        "status": lambda: client.status(env=ENV),
        "status of one schedule": lambda: client.status(BUSY, ENV),
        "metrics, 24h": lambda: client.metrics(env=ENV),
        "metrics, 7d": lambda: client.metrics(env=ENV, since=ago(SPAN)),
        "metrics of one schedule, 7d": lambda: client.metrics(BUSY, ENV, ago(SPAN)),
        "events, newest 100": lambda: whole(Events(ENV, last=100, with_body=True)),
        "events, first 1,000 since 24h": lambda: first_batch(Events(ENV, since=ago(DAY))),
        "events, a rare family": lambda: whole(Events(ENV, "deployment", last=100)),
        "events of a quiet schedule": lambda: whole(Events(ENV, None, "plant/job-1", last=100)),
        "events of one schedule, 1h": lambda: whole(Events(ENV, None, BUSY, since=ago(HOUR))),
        "logs of one run": lambda: whole(Logs(run_id=old.run_id)),
        "logs, last 10m": lambda: whole(Logs(BUSY, ENV, since=ago(10 * MINUTE))),
        "a page in the middle of a long run": lambda: client.run_lines("long-run", start=5000),
        "search, first results": lambda: first_batch(Logs(BUSY, ENV, query="oven valve")),
        "why": lambda: client.why(BUSY, tick, ENV),
    }
    rows = {name: [await timed(ask) for _ in range(repeats)] for name, ask in questions.items()}

    searching = asyncio.create_task(timed(lambda: whole(Logs(env=ENV, query="is nowhere"))))
    during = rows["status of one schedule, during a search"] = []
    while not searching.done():
        during.append(await timed(questions["status of one schedule"]))
        await asyncio.sleep(0.1)

    print(f"{'':42}{'median ms':>10}{'worst ms':>10}")
    for name, times in sorted(rows.items(), key=lambda row: -statistics.median(row[1])):
        median = statistics.median(times)
        verdict = "" if median < GOAL_MS else f"  over {GOAL_MS} ms"
        print(f"{name:42}{median:10.1f}{max(times):10.1f}{verdict}")
    print(f"A search of every line took {searching.result() / 1000:.1f} s.")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a twentieth of the records")
    parser.add_argument("--schedules", type=int, default=200)
    parser.add_argument("--agents", type=int, default=40)
    parser.add_argument("--database", help="the URL of an empty PostgreSQL database")
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    sizes = parser.parse_args()
    sizes.records = 50_000 if sizes.quick else 1_000_000
    print(
        f"Seed {sizes.seed}: {sizes.records:,} records and {sizes.records * 11:,} lines, "
        f"{sizes.schedules:,} schedules, {sizes.agents:,} agents."
    )
    with tempfile.TemporaryDirectory() as temporary:
        async with Site(Path(temporary)) as site:
            rate = await fill(site.folder / "hub", sizes, random.Random(sizes.seed))
            print(f"Stored {rate:,.0f} records a second, durably.")
            await site.start_hub(*(["--database", sizes.database] if sizes.database else []))
            await measure(site.client, repeats=5 if sizes.quick else 15)


if __name__ == "__main__":
    asyncio.run(main())
