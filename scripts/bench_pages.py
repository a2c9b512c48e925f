"""Times every page with 2,000 schedules, 500 agents and 1,000,000 records stored.

A real hub process serves the store. Each figure is a whole page over loopback, made afresh:
only refreshes share answers, and what those cost the hub is measured at the end. But with more
than 4,000 schedules and agents, visits to the overview and the fleet share too: the worst figure
is then that of a page made afresh.
"""

import argparse
import asyncio
import random
import statistics
import tempfile
import time
from pathlib import Path

import aiohttp

from bench_queries import BUSY, ENV, fill, timed
from benching import Site, cpu_seconds
from shiftbell.times import HOUR
from shiftbell_hub.pages import paths as at
from shiftbell_hub.pages.timeline import SCALES
from shiftbell_hub.pages.visit import REFRESH_HEADER

GOAL_MS = 100
OPEN_PAGES = 100
REFRESH_SECONDS = 2


def addresses(lines):
    overview, long_run = at.overview_page(ENV), at.run_page("long-run")
    hour_ago = time.time_ns() // 1_000_000 - HOUR
    return {
        "overview": overview,
        "overview, searched": at.with_query(overview, q="job-19", page=2),
        "schedule, the busiest": at.schedule_page(ENV, BUSY),
        "schedule, a quiet one": at.schedule_page(ENV, "plant/job-1"),
        f"run of {lines:,} lines": long_run,
        "that run, from the middle": at.with_query(long_run, start=lines // 2),
        **{f"timeline, {scale}": at.timeline_page(ENV, range=scale) for scale in SCALES},
        "timeline of the busiest, 24h": at.timeline_page(ENV, range="24h", q=BUSY),
        "timeline, with why": at.timeline_page(ENV, why=BUSY, near=hour_ago),
        "fleet": at.fleet_page(ENV),
        "events": at.events_page(ENV),
        "events, a rare family": at.events_page(ENV, family="audit"),
        "events of a quiet schedule": at.events_page(ENV, schedule="plant/job-1"),
        "readers": at.readers_page(ENV),
    }


async def measure(site, sizes):
    jar = aiohttp.CookieJar(unsafe=True)  # which allows a host that is an IP address
    async with aiohttp.ClientSession(site.url, cookie_jar=jar, raise_for_status=True) as browser:

        async def get(address, **headers):
            async with browser.get(address, headers=headers, allow_redirects=False) as response:
                assert response.status == 200
                return await response.read()

        await browser.post("/login", data={"token": site.token}, headers={"Origin": site.url})
        await site.client.read_records("bench", BUSY, ENV, limit=1)
        repeats = 5 if sizes.quick else 15
        print(f"{'':34}{'median ms':>10}{'worst ms':>10}{'hub CPU ms':>12}{'KiB':>6}")
        for name, address in addresses(sizes.records).items():
            before = cpu_seconds(site.hub)
            times = [await timed(lambda address=address: get(address)) for _ in range(repeats)]
            cpu = (cpu_seconds(site.hub) - before) * 1000 / repeats
            median, size = statistics.median(times), len(await get(address)) // 1024
            verdict = "" if median < GOAL_MS else f"  over {GOAL_MS} ms"
            print(f"{name:34}{median:10.1f}{max(times):10.1f}{cpu:12.1f}{size:6}{verdict}")

        async def stay_open(number):
            """On one of ten pages of the overview."""
            await asyncio.sleep(REFRESH_SECONDS * number / OPEN_PAGES)
            for _ in range(repeats):
                address = at.with_query(at.overview_page(ENV), page=number % 10 + 1)
                await get(address, **{REFRESH_HEADER: "1"})
                await asyncio.sleep(REFRESH_SECONDS)

        before = cpu_seconds(site.hub)
        took = await timed(lambda: asyncio.gather(*map(stay_open, range(OPEN_PAGES))))
        share = (cpu_seconds(site.hub) - before) * 1000 / took
        print(f"{OPEN_PAGES} open overviews keep the hub {share:.0%} busy.")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a twentieth of the records")
    parser.add_argument("--schedules", type=int, default=2000)
    parser.add_argument("--agents", type=int, default=500)
    parser.add_argument("--database", help="the URL of an empty PostgreSQL database")
    parser.add_argument("--keep", type=Path, help="a folder to keep the store in, and reuse")
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    sizes = parser.parse_args()
    sizes.records = 50_000 if sizes.quick else 1_000_000
    print(
        f"Seed {sizes.seed}: {sizes.records:,} records, "
        f"{sizes.schedules:,} schedules, {sizes.agents:,} agents."
    )
    with tempfile.TemporaryDirectory() as temporary:
        folder = (sizes.keep or Path(temporary)).resolve()
        if not (folder / "hub").exists():
            await fill(folder / "hub", sizes, random.Random(sizes.seed))
        for log in folder.glob("hub-*.log"):
            log.unlink()
        async with Site(folder) as site:
            await site.start_hub(*(["--database", sizes.database] if sizes.database else []))
            await measure(site, sizes)


if __name__ == "__main__":
    asyncio.run(main())
