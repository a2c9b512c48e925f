#!/usr/bin/env python3
"""One real hub with thousands of agents, each leading a schedule that runs once a minute.

They form a chain: each is the standby of the one before it, so one more agent ends the chain.
The scenes: joining, the steady state with its pages, a hub that is killed and restarted, a tenth
of the agents coming back with a day's backlog each, and a twentieth of the leaders dying at once.
No scene waits for ever: one that runs out of time says how far it got.
"""

import argparse
import asyncio
import gc
import random
import resource
import statistics
import time
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import batched, pairwise

import aiohttp
import uvloop

from benching import cpu_seconds, memory_mib, past_runs, site_with_hub, spread
from light_agents import Agent, Fleet
from shiftbell.schedule import Schedule
from shiftbell_hub.pages import paths as at
from tests.support.postgres import new_database, postgres_server

ENV = "devtest"
RUNS_A_DAY = 1440
STEADY_SECONDS, BACKLOG_SECONDS, PATIENCE = 15, 25, 60
PAGE_LOADS = 7


def say(text, began=time.monotonic()):  # noqa: B008 - the script's start
    print(f"[{time.monotonic() - began:3.0f} s] {text}", flush=True)


async def until_all(items, test, patience=PATIENCE):
    """Says how many passed, and when."""
    began = time.monotonic()
    while (passed := sum(map(test, items))) < len(items) and time.monotonic() < began + patience:
        await asyncio.sleep(0.25)
    return f"{passed:,} of {len(items):,} after {time.monotonic() - began:.1f} s"


def requirement_of(number):
    """A label that only this agent and the next have. The first by name leads."""
    return {("even", "odd")[number % 2]: str(number)}


def is_connected(agent):
    return agent.link.connected


def has_standbys(agent):
    seats = agent.member.seats
    return bool(seats) and all(seat.term.standby and seat.address for seat in seats.values())


def take_waits(agents):
    waits = [wait for agent in agents for wait in agent.store.waits]
    for agent in agents:
        agent.store.waits.clear()
    return f"{len(waits):,} live runs were stored in {spread(waits)}"


class Scenes:
    def __init__(self, site, options):
        self.site, self.source = site, random.Random(options.seed)
        self.size, self.seconds = options.agents, options.seconds

    async def play(self):
        names = "join", "steady", "pages", "restart", "backlogs", "audit", "deaths"
        try:
            async with asyncio.timeout(self.seconds):
                for name in names:
                    await getattr(self, name)()
        except TimeoutError:
            say(f"Out of time in the scene {name}. Give it more with --seconds.")

    async def join(self):
        schedules = [
            Schedule(
                name=f"plant/job-{n}",
                cron=f"{self.source.randrange(60)} * * * * ?",
                command="true",
                requirements=requirement_of(n),
            )
            for n in range(self.size)
        ]
        token = (await self.site.client.create_token("agent", ENV)).token
        self.fleet = Fleet(self.site.url, token, self.source)
        self.agents = [
            Agent(self.fleet, n, requirement_of(n) | requirement_of(n - 1))
            for n in range(self.size + 1)
        ]
        away = self.size // 10
        self.returning, self.live = self.agents[-away - 1 : -1], self.agents[: -away - 1]
        gc.freeze()  # or this process would pause to look through its agents, and blame the hub
        for agent in self.agents:
            agent.start()
        say(f"Joined: {await until_all(self.agents, is_connected)}")
        for some in batched(schedules, 500, strict=False):
            await self.site.client.apply(list(some), deploy_to=ENV)
        say(f"Deployed, then paired: {await until_all(self.agents, has_standbys)}")
        gc.freeze()

    async def leaders(self):
        placements = await self.site.client.placements(ENV)
        armed = sum(placement.failover_armed for placement in placements)
        leaders = {placement.schedule: placement.leader for placement in placements}
        say(f"{len(set(leaders.values())):,} agents lead; failover is armed for {armed:,}")
        return leaders

    async def steady(self):
        take_waits(self.agents)
        hub, own = cpu_seconds(self.site.hub), time.process_time()
        await asyncio.sleep(STEADY_SECONDS)
        hub, own = cpu_seconds(self.site.hub) - hub, time.process_time() - own
        say(
            f"Steady: the hub takes {hub / STEADY_SECONDS:.0%} of a core and "
            f"{memory_mib(self.site.hub):.0f} MiB, and this script {own / STEADY_SECONDS:.0%}; "
            f"{take_waits(self.agents)}"
        )

    async def pages(self):
        (schedule, _), *_ = self.fleet.runs
        addresses = {
            "overview": at.overview_page(ENV),
            "schedule": at.schedule_page(ENV, schedule),
            "timeline": at.timeline_page(ENV),
            "fleet": at.fleet_page(ENV),
            "events": at.events_page(ENV),
        }
        url, jar = self.site.url, aiohttp.CookieJar(unsafe=True)  # the host is an IP address
        async with aiohttp.ClientSession(url, cookie_jar=jar, raise_for_status=True) as browser:
            # Not followed, or the overview would be ready before its first timed visit.
            login = {"data": {"token": self.site.token}, "headers": {"Origin": url}}
            await browser.post("/login", **login, allow_redirects=False)
            for name, address in addresses.items():
                times, cpu = [], cpu_seconds(self.site.hub)
                for _ in range(PAGE_LOADS):
                    began = time.monotonic()
                    async with browser.get(address, allow_redirects=False) as response:
                        assert response.status == 200
                        await response.read()
                    times.append((time.monotonic() - began) * 1000)
                cpu = (cpu_seconds(self.site.hub) - cpu) * 1000 / PAGE_LOADS
                say(
                    f"Page {name}: median {statistics.median(times):.0f} ms (goal: 100), "
                    f"worst {max(times):.0f}; {cpu:.0f} ms of the hub's CPU"
                )

    async def restart(self):
        before = await self.leaders()
        self.site.hub.kill()
        await self.site.restart_hub()
        say(f"Back after a kill and a restart: {await until_all(self.agents, is_connected)}")
        await asyncio.sleep(10)  # longer than the silence that costs a leader its place
        after = await self.leaders()
        say(f"Leaders changed: {sum(before[name] != after[name] for name in before)} (goal: 0)")

    async def backlogs(self):
        day = list(past_runs(RUNS_A_DAY + 10, self.source.random()))[:RUNS_A_DAY]
        for agent in self.returning:
            agent.stop()
        for agent in self.returning:
            await asyncio.sleep(0)
            agent.remember(day)
        take_waits(self.live)
        stored, began, cpu = -self._stored(), time.monotonic(), cpu_seconds(self.site.hub)
        for agent in self.returning:
            agent.start()
        drained = await until_all(self.returning, lambda a: a.is_flushed, BACKLOG_SECONDS)
        stored, cpu = stored + self._stored(), cpu_seconds(self.site.hub) - cpu
        rate, waiting = stored / (time.monotonic() - began), len(self.returning) * RUNS_A_DAY
        say(
            f"Backlogs of a day drained: {drained}, {rate:,.0f} records and chunks a second, "
            f"so {2 * waiting / rate:.0f} s for all {waiting:,} runs; "
            f"{cpu:.1f} s of the hub's CPU and {memory_mib(self.site.hub, 'VmHWM'):.0f} MiB at most"
        )
        say(f"Meanwhile {take_waits(self.live)}")
        for agent in self.returning:
            agent.stop()

    def _stored(self):
        return sum(sum(agent.store.confirmed.values()) for agent in self.returning)

    async def deaths(self):
        pairs = self.source.sample(list(pairwise(self.live))[::3], self.size // 20)
        for leader, _ in pairs:
            leader.stop()
        led = await until_all(pairs, lambda pair: pair[0].own in pair[1].leads)
        say(f"Leaders died at once, and their standbys led: {led}")

    async def audit(self):
        self.fleet.firing = False
        await until_all(self.live, lambda agent: agent.is_flushed)
        metrics = await self.site.client.metrics(since=datetime.now(UTC) - timedelta(hours=1))
        stored = {each.schedule: each.runs for each in metrics}
        made = Counter(schedule for schedule, _ in self.fleet.runs.elements())
        names = {agent.own for agent in self.live}
        wrong = [name for name in names if stored.get(name, 0) != made[name]]
        twice = sum(count > 1 for count in self.fleet.runs.values())
        say(
            f"Of {made.total():,} runs, {twice} ran a tick twice; "
            f"the hub miscounts {len(wrong)} of {len(names):,} schedules"
        )
        assert not twice
        assert not wrong
        self.fleet.firing = True


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=5000, help="100 or more")
    parser.add_argument("--quick", action="store_const", dest="agents", const=200)
    parser.add_argument("--postgres", action="store_true", help="start PostgreSQL, and use it")
    parser.add_argument("--seconds", type=int, default=200, help="for all scenes together")
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    kind = "PostgreSQL" if options.postgres else "SQLite"
    say(f"Seed {options.seed}: {options.agents:,} agents and as many schedules, on {kind}")
    with ExitStack() as stack:
        database = []
        if options.postgres:
            server = stack.enter_context(postgres_server(durable=True))
            database = ["--database", await new_database(server)]
        async with site_with_hub(*database) as site:
            await Scenes(site, options).play()


if __name__ == "__main__":
    uvloop.run(main())
