"""Real hubs that die, or come back from a backup, under three real agents."""

import shutil
import signal
from contextlib import suppress

from campaign.audit import audit
from campaign.factory import AGENTS, ENV, factory_in
from shiftbell.clock import Clock
from shiftbell.errors import ConflictError
from tests.support.waiting import eventually

now = Clock().now


async def moved_the_lead(factory, schedule):
    [placement] = await factory.ask(lambda: factory.client.placements(ENV, schedule))
    other = next(name for name in AGENTS if name != placement.leader)
    with suppress(ConflictError):  # such as while that agent is reconnecting
        return (await factory.ask(lambda: factory.client.promote(schedule, ENV, other))).leads


async def test_nothing_is_lost_or_doubled_when_one_of_two_hubs_is_killed(tmp_path, postgres_url):
    async with factory_in(tmp_path, pace=0.5, hubs=2, database=postgres_url) as factory:
        for hub in factory.hubs:  # each in turn, so that one of them surely had agents
            starts = hub.starts
            with hub.suffering("off"):
                hub.end(signal.SIGKILL)
                await factory.all_run_after(now() + 1000)
            await eventually(lambda hub=hub, starts=starts: hub.starts > starts)

        _, violations = await audit(factory)

    assert violations == []


async def test_no_tick_runs_twice_after_a_restore_and_agents_send_the_rest_again(tmp_path):
    backup = tmp_path / "hub.backup"
    async with factory_in(tmp_path) as factory:
        [hub] = factory.hubs
        await factory.site.run("hub", "backup", backup, "--state-dir", hub.state_dir)
        # The backup has neither the next terms nor the ticks that run in them.
        await eventually(lambda: moved_the_lead(factory, "plant/pair"))
        await factory.all_run_after(now())

        with hub.suffering("off"):
            hub.end(signal.SIGKILL)
            await hub.service.exited()
            shutil.rmtree(hub.state_dir)
            await factory.site.run("hub", "restore", backup, "--state-dir", hub.state_dir)

        # What the hub itself decided about a queued tick went with its store.
        _, violations = await audit(factory, lambda record: "restored" in record.message)

    assert violations == []
