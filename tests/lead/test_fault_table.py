"""The fault table of docs/one-copy.md, with real processes and real clocks.

The stories spend their time waiting, so they run side by side. Each ends by checking that no tick
ran twice. How fast things happen is for scripts/bench_failover.py to say.
"""

import asyncio
import signal

from shiftbell.clock import Clock
from shiftbell.times import SECOND
from tests.lead.plant import ENV, NAME, plant_in
from tests.support.waiting import eventually

now = Clock().now
PAST_ANY_GRANT = 6 * SECOND
PATIENT = 2  # a pace at which a busy machine does not look like a dead leader


async def every_tick_runs_on(plant, node, seconds, since=None):
    """From the first tick of all, unless told otherwise, until some way into the fault."""
    through = now() + seconds * SECOND
    await plant.runs_on(node, after=through)
    await eventually(lambda: not plant.ticks_not_run(since or plant.stamps[0].tick, through))
    assert {stamp.agent for stamp in plant.stamps} == {node.name}


async def a_lone_agent_reboots_without_the_hub_while_a_newcomer_waits(plant):
    lone = await plant.add("a")
    await plant.deploy()
    await plant.runs_on(lone, after=0)
    lone.uplink.cut()
    assert await lone.service.stop() == 0
    rebooted_at = now()
    lone.service.start()
    await plant.add("b")
    await plant.placed(lambda placement: "b waits for a" in placement.why_not_armed)
    await every_tick_runs_on(plant, lone, 2, rebooted_at)
    plant.site.hub.kill()
    await every_tick_runs_on(plant, lone, 2, rebooted_at)


async def a_pair_loses_the_leaders_uplink_and_then_the_hub(plant):
    leader, _ = await plant.pair()
    leader.uplink.stall()
    await every_tick_runs_on(plant, leader, 10 * PATIENT)
    plant.site.hub.kill()
    await every_tick_runs_on(plant, leader, 6)


async def the_standby_replaces_a_leader_that_is_cut_off_and_later_one_that_dies(plant):
    first, second = await plant.pair()
    first.uplink.stall()
    second.inlink.stall()
    await plant.runs_on(second, after=now() + PAST_ANY_GRANT)
    first.uplink.heal()
    second.inlink.heal()
    await plant.placed(
        lambda placement: placement.failover_armed and placement.leader == second.name
    )
    second.service.kill()
    await plant.runs_on(first, after=now() + PAST_ANY_GRANT)
    second.service.start()
    through = now()

    async def each_tick_has_one_record():
        events = plant.site.client.events(ENV, "schedule", with_body=True)
        ticks = []
        async for event in events:
            if event.outcome == "unknown":
                return False
            ticks += plant.ticks_in(event.body)
        assert len(ticks) == len(set(ticks))
        return set(range(min(ticks), through, SECOND)) <= set(ticks)

    await eventually(each_tick_has_one_record)


async def with_two_of_three_down_the_schedule_pauses_and_the_records_say_why(plant):
    leader, standby = await plant.pair(catch_up="none")
    standby.service.kill()
    plant.site.hub.signal(signal.SIGSTOP)
    paused_at = now() + PAST_ANY_GRANT
    await leader.service.printed("neither the hub nor the standby")
    assert [stamp for stamp in plant.stamps if stamp.tick > paused_at] == []
    plant.site.hub.signal(signal.SIGCONT)
    await plant.runs_on(leader, after=now())

    async def the_hub_knows_why():
        events = plant.site.client.events(ENV, "schedule", NAME)
        return any(["neither the hub nor the standby" in event.message async for event in events])

    await eventually(the_hub_knows_why)


async def test_each_row_of_the_fault_table(tmp_path):
    async def play(story, pace):
        async with plant_in(tmp_path / story.__name__, pace) as plant:
            await story(plant)

    paces = {
        a_lone_agent_reboots_without_the_hub_while_a_newcomer_waits: 1,
        a_pair_loses_the_leaders_uplink_and_then_the_hub: PATIENT,
        the_standby_replaces_a_leader_that_is_cut_off_and_later_one_that_dies: 1,
        with_two_of_three_down_the_schedule_pauses_and_the_records_say_why: 1,
    }
    async with asyncio.TaskGroup() as tasks:
        for story, pace in paces.items():
            tasks.create_task(play(story, pace))
