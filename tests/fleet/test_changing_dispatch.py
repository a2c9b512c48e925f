"""Between `dispatch: agent` and `queue`, no tick runs twice and each has a record."""

import pytest

from shiftbell.times import MINUTE, SECOND
from shiftbell_hub.links.agents import holdings_in
from shiftbell_hub.queue import books
from tests.fleet.conftest import ENV, schedule, version_on
from tests.support.clock import START, ManualClock
from tests.support.waiting import eventually


@pytest.fixture
def database():
    return None


def by(dispatch, singleton=False, **fields):
    singleton = singleton or dispatch == "queue"
    return schedule(every=MINUTE, dispatch=dispatch, singleton=singleton, **fields)


async def accounts(fleet, count):
    """The minute, the outcome and the number of ticks of each record."""
    records = await fleet.records(at_least=count)
    return sorted((int(r["scheduled_at"][14:16]), r["outcome"], r.get("ticks", 1)) for r in records)


async def queue_has_taken_over(fleet):
    async def is_so():
        return (await fleet.hub.db.read(books.load, ENV, "plant/job")).moving_since is None

    await eventually(is_so)


async def test_an_agent_whose_clock_is_behind_does_not_repeat_a_queued_tick(fleet):
    rig = await fleet.agent(clock=ManualClock(START - 20 * SECOND))
    await fleet.deploy(by("queue"), to=[rig])
    await fleet.ticks()
    await rig.advance(MINUTE)
    await fleet.records(at_least=1)
    await fleet.deploy(by("agent"), to=[rig])
    await rig.advance(90 * SECOND)
    assert await accounts(fleet, 2) == [(1, "succeeded", 1), (2, "succeeded", 1)]


async def test_ticks_from_before_an_agent_hears_that_they_are_its_own_are_recorded(fleet):
    rig = await fleet.agent()
    await fleet.deploy(by("queue"), to=[rig])
    rig.proxy.cut()
    await fleet.deploy(by("agent"))
    await rig.advance(3 * MINUTE + SECOND)
    rig.proxy.heal()
    assert await accounts(fleet, 2) == [(1, "missed", 2), (3, "succeeded", 1)]


async def test_a_leader_goes_on_from_where_the_queue_stopped(fleet):
    async def led_by(name):
        return (await fleet.client.placements(ENV))[0].leader == name

    rig = await fleet.agent()
    await fleet.deploy(by("agent", singleton=True), to=[rig])
    await eventually(lambda: led_by("line-1"))
    await fleet.deploy(by("queue"), to=[rig])
    await queue_has_taken_over(fleet)
    await eventually(lambda: led_by(None))
    await fleet.ticks()
    await fleet.records(at_least=1)

    rig.proxy.cut()
    await fleet.deploy(by("agent", singleton=True))
    await rig.advance(2 * MINUTE + SECOND)
    rig.proxy.heal()
    assert await accounts(fleet, 3) == [(1, "succeeded", 1), (2, "missed", 1), (3, "succeeded", 1)]


@pytest.mark.parametrize(("skew", "first"), [(20 * SECOND, "succeeded"), (-20 * SECOND, "missed")])
async def test_the_queue_goes_on_from_where_an_agent_stopped(fleet, skew, first):
    rig = await fleet.agent(clock=ManualClock(START + skew), labels={"role": "timer"})
    await fleet.ticks(span=MINUTE // 2)
    await rig.advance(MINUTE // 2)
    await fleet.deploy(by("agent", requirements={"role": "timer"}), to=[rig])
    # Only one of the two clocks passes the minute.
    await fleet.ticks(span=MINUTE // 2 - skew // 2)
    await rig.advance(MINUTE // 2 - skew // 2)

    await fleet.agent("worker", labels={"role": "worker"})
    await fleet.deploy(by("queue", requirements={"role": "worker"}))
    await queue_has_taken_over(fleet)
    await fleet.ticks(span=START + 90 * SECOND - fleet.clock.now())
    await fleet.ticks(span=MINUTE // 2)
    assert await accounts(fleet, 2) == [(1, first, 1), (2, "succeeded", 1)]


async def test_the_queue_waits_for_an_absent_agent_that_may_fire(fleet):
    absent = await fleet.agent()
    await fleet.deploy(schedule("plant/other"), to=[absent])
    absent.proxy.stall("up")  # so the hub never learns that it has the schedule
    await fleet.deploy(by("agent"), to=[absent])
    absent.proxy.cut()
    changes = await fleet.deploy(by("queue"))
    assert "once line-1 can no longer fire" in changes[-1].warnings[-1]
    await absent.advance(MINUTE + SECOND)
    await fleet.ticks(span=0)
    await fleet.queue()
    [status] = (await fleet.client.status("plant/job", ENV)).schedules
    assert any("while line-1 may fire it" in concern.message for concern in status.concerns)

    absent.proxy.heal()
    await queue_has_taken_over(fleet)
    await fleet.ticks()
    assert await accounts(fleet, 2) == [(1, "succeeded", 1), (2, "succeeded", 1)]


async def test_the_ticks_of_an_agent_that_is_forgotten_are_unknown(fleet):
    rig = await fleet.agent()
    await fleet.deploy(by("agent"), to=[rig])
    await rig.crash()
    await fleet.connected("line-1", False)
    await fleet.deploy(by("queue"))
    await fleet.ticks(3)
    await fleet.client.remove_agent("line-1", ENV)
    assert await accounts(fleet, 1) == [(1, "unknown", 3)]
    await fleet.ticks()
    await fleet.queue("waiting")


async def test_an_item_that_comes_back_after_the_change_does_not_wait_for_ever(fleet):
    rig = await fleet.agent()
    await fleet.deploy(schedule(every=SECOND, dispatch="queue"), to=[rig])
    await fleet.ticks(span=SECOND)
    await fleet.records(at_least=1)
    rig.proxy.stall("down")
    await fleet.ticks(span=SECOND)
    await fleet.queue("running")
    await fleet.deploy(schedule())
    rig.proxy.cut()
    rig.proxy.heal()
    assert await fleet.outcomes(at_least=2) == ["succeeded", "skipped"]
    await fleet.queue()


async def undeploy(fleet, rig):
    await fleet.client.undeploy("plant/job", ENV)
    await eventually(lambda: version_on(rig) is None)


async def test_a_queued_tick_is_not_repeated_by_an_agent_after_an_undeploy(fleet):
    rig = await fleet.agent(clock=ManualClock(START - 20 * SECOND))
    await fleet.deploy(by("queue"), to=[rig])
    await fleet.ticks()
    await rig.advance(MINUTE)
    await fleet.records(at_least=1)
    await undeploy(fleet, rig)
    await fleet.deploy(by("agent"), to=[rig])
    await rig.advance(90 * SECOND)
    assert await accounts(fleet, 2) == [(1, "succeeded", 1), (2, "succeeded", 1)]


async def test_an_agents_tick_is_not_repeated_by_the_queue_after_an_undeploy(fleet):
    async def is_reported_gone():
        return not await fleet.hub.db.read(holdings_in, ENV)

    rig = await fleet.agent(clock=ManualClock(START + 20 * SECOND))
    await fleet.deploy(by("agent"), to=[rig])
    await rig.advance(45 * SECOND)
    await fleet.records(at_least=1)
    await undeploy(fleet, rig)
    await eventually(is_reported_gone)
    await fleet.deploy(by("queue"), to=[rig])
    await queue_has_taken_over(fleet)
    await fleet.ticks()
    await fleet.queue()
    await fleet.ticks()
    assert await accounts(fleet, 2) == [(1, "succeeded", 1), (2, "succeeded", 1)]


@pytest.mark.parametrize("dispatch", ["agent", "queue"])
async def test_no_tick_is_owed_for_the_time_that_it_was_undeployed(fleet, dispatch):
    rig = await fleet.agent()
    await fleet.deploy(by("queue"), to=[rig])
    await undeploy(fleet, rig)
    await rig.advance(2 * MINUTE + SECOND)
    await fleet.deploy(by(dispatch), to=[rig])
    await rig.advance(MINUTE)
    assert await accounts(fleet, 1) == [(3, "succeeded", 1)]
