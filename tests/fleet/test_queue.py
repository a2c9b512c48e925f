"""`dispatch: queue` and reactions."""

import json
from collections import Counter

import pytest

from shiftbell.errors import ConflictError
from shiftbell.schedule import Reaction
from shiftbell.times import DAY, MINUTE, SECOND
from shiftbell_hub.queue import upkeep
from shiftbell_hub.store.settings import put_setting
from tests.fleet.conftest import ENV, schedule
from tests.support.hubs import another_hub
from tests.support.rig import Gate
from tests.support.waiting import eventually

on_sqlite = pytest.mark.parametrize("database", [None])


def queued(script="true", every=MINUTE, **fields):
    return schedule(script=script, every=every, dispatch="queue", **fields)


async def test_ticks_wait_for_a_worker_and_then_run_in_order(fleet):
    await fleet.deploy(queued("echo $SHIFTBELL_SCHEDULED_AT", overlap="queue"))
    await fleet.ticks(3)
    items = await fleet.queue("waiting", "waiting", "waiting")
    assert items[0].reason == "No agent has joined this environment."
    await fleet.client.cancel(items[1].run_id)

    rig = await fleet.agent()
    assert await fleet.outcomes(at_least=3) == ["cancelled", "succeeded", "succeeded"]
    assert rig.lines() == ["2027-01-04T12:01:00Z", "2027-01-04T12:03:00Z"]
    await fleet.queue()


@on_sqlite
@pytest.mark.parametrize(
    ("overlap", "waiting", "skipped"),
    [("skip", [1], [2, 3]), ("replace", [3], [1, 2]), ("allow", [1, 2, 3], [])],
)
async def test_waiting_items_fall_under_the_overlap_policy(fleet, overlap, waiting, skipped):
    await fleet.deploy(queued(overlap=overlap))
    await fleet.ticks(3)
    assert [item.scheduled_at.minute for item in await fleet.client.list_queue()] == waiting
    records = [(record["outcome"], record["scheduled_at"]) for record in await fleet.records()]
    assert records == [("skipped", f"2027-01-04T12:0{minute}:00Z") for minute in skipped]


@on_sqlite
async def test_an_item_waits_for_a_missing_value(fleet):
    rig = await fleet.agent()
    await fleet.deploy(queued("echo {{word}}"))
    await fleet.ticks()
    [item] = await fleet.queue("waiting")
    assert item.reason == "There is no value for word."
    await fleet.client.set_variable("plant/word", "hello", ENV)
    assert (await fleet.outcomes(at_least=1), rig.lines()) == (["succeeded"], ["hello"])


@on_sqlite
async def test_a_long_wait_for_one_kind_of_worker_holds_up_no_other(fleet):
    backlog = {"every": SECOND, "overlap": "allow", "catch_up": "all", "dispatch": "queue"}
    await fleet.deploy(schedule("plant/stuck", requirements={"site": "far"}, **backlog))
    await fleet.ticks(2, 50 * SECOND)
    await fleet.deploy(queued(), to=[await fleet.agent(slots=1)])
    await fleet.ticks()
    assert await fleet.outcomes(at_least=1) == ["succeeded"]


@on_sqlite
async def test_every_tick_of_an_outage_a_pause_and_a_full_queue_is_accounted_for(fleet):
    await fleet.deploy(queued(every=SECOND, catch_up="all", catch_up_window=20 * MINUTE))
    await fleet.ticks(span=30 * DAY)
    await fleet.client.pause("plant/job", ENV)
    await fleet.ticks()
    await fleet.client.resume("plant/job", ENV)
    await fleet.client.undeploy("plant/job", ENV)

    counts = Counter()
    for record in await fleet.records():
        counts[record["message"]] += record.get("ticks", 1)
    assert counts.total() == (30 * DAY + MINUTE) // SECOND
    assert counts["The schedule left the queue before this ran."] == 1000
    assert counts["The schedule was paused."] == 60
    await fleet.queue()


@on_sqlite
async def test_workers_take_as_many_items_as_they_have_free_slots(fleet, tmp_path):
    gate = Gate(tmp_path / "gate")
    rigs = [await fleet.agent(name, slots=2) for name in ("one", "two")]
    refuser = await fleet.agent("refuser", allow_commands=("true",))
    await fleet.deploy(queued(gate.script, SECOND, overlap="allow", catch_up="all"), to=rigs)
    await fleet.ticks(span=6 * SECOND)

    await gate.reached(4)
    items = await fleet.queue(*["running"] * 4, *["waiting"] * 2)
    assert Counter(item.agent for item in items) == {"one": 2, "two": 2, None: 2}
    assert items[-1].reason == "No worker has a free slot."
    gate.open()
    assert await fleet.outcomes(at_least=6) == ["succeeded"] * 6
    assert (len(gate.pids), refuser.records()) == (6, [])


async def test_a_worker_that_vanishes_leaves_unknown_until_it_reports(fleet, tmp_path):
    gate = Gate(tmp_path / "gate")
    rig = await fleet.agent()
    await fleet.deploy(queued(gate.script, DAY), to=[rig])
    await fleet.ticks(span=DAY // 2)
    await gate.reached()
    other = await fleet.agent("other")

    rig.proxy.cut()
    await fleet.connected("line-1", False)

    async def is_unknown():
        fleet.clock.advance(upkeep.VANISHED_AFTER)
        return await fleet.outcomes() == ["unknown"]

    await eventually(is_unknown)
    await fleet.queue("unknown")
    await rig.crash()
    await rig.start()
    rig.proxy.heal()
    await fleet.queue()
    assert await fleet.outcomes() == ["interrupted"]
    assert (len(gate.pids), other.records()) == (1, [])


@on_sqlite
async def test_an_item_that_was_lost_on_its_way_runs_once(fleet):
    rig = await fleet.agent()
    await fleet.deploy(queued(every=SECOND), to=[rig])
    await fleet.ticks(span=SECOND)
    await fleet.records(at_least=1)

    rig.proxy.stall("down")
    await fleet.ticks(span=SECOND)
    await fleet.queue("running")
    rig.proxy.cut()
    rig.proxy.heal()
    assert await fleet.outcomes(at_least=2) == rig.outcomes() == ["succeeded"] * 2


@on_sqlite
async def test_after_a_restore_no_item_or_tick_that_may_have_run_is_handed_out(fleet):
    await fleet.deploy(queued(overlap="queue", catch_up="all", catch_up_window=DAY))
    await fleet.ticks()

    def restore(tx):
        tx.now += 5 * MINUTE
        put_setting(tx, "restored_at", str(tx.now))
        upkeep.follow_restore(tx)

    await fleet.hub.db.write(restore)
    await fleet.ticks(6)
    [item] = await fleet.queue("waiting")
    assert item.scheduled_at.minute == 7
    records = [(record["outcome"], record.get("ticks", 1)) for record in await fleet.records()]
    assert records == [("unknown", 1), ("unknown", 5)]


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
async def test_two_hubs_queue_each_tick_once_and_serve_each_others_agents(fleet, tmp_path):
    async with another_hub(fleet.hub) as other:
        rigs = [await fleet.agent("here", slots=2), await fleet.agent("there", other, slots=2)]
        script = f"echo $SHIFTBELL_SCHEDULED_AT >> {tmp_path}/stamps"
        await fleet.deploy(queued(script, SECOND, overlap="allow", catch_up="all"), to=rigs)
        await fleet.ticks(4, 5 * SECOND)
        assert await fleet.outcomes(at_least=20) == ["succeeded"] * 20
        stamps = (tmp_path / "stamps").read_text().split()
        assert len(stamps) == len(set(stamps)) == 20
        run = await fleet.client.invoke("plant/job", ENV, agent="there")
        assert await fleet.output(run) == ["The command exited with 0."]


async def test_a_reaction_is_a_reader_that_runs_for_each_matching_record(fleet, tmp_path):
    source = await fleet.agent("source", labels={"job": "source"})
    reactor = await fleet.agent("reactor", labels={"job": "react"})
    fails_on_odd_minutes = "case $SHIFTBELL_SCHEDULED_AT in *[13579]:00Z) exit 3; esac"
    job = schedule(
        script=fails_on_odd_minutes, every=MINUTE, singleton=False, requirements={"job": "source"}
    )
    after = Reaction("plant/job", ("failed",))
    await fleet.deploy(job, to=[source])
    await fleet.deploy(schedule("plant/react", "cat", after=after, requirements={"job": "react"}))

    async def reacted_to(count):
        await fleet.records("plant/react", count)
        return [json.loads(line)["scheduled_at"][14:16] for line in reactor.lines()]

    source.proxy.cut()
    await source.advance(4 * MINUTE)
    source.proxy.heal()
    assert await reacted_to(2) == ["01", "03"]

    await fleet.client.pause("plant/react", ENV)
    await source.advance(MINUTE)
    await fleet.records(at_least=5)
    await fleet.client.skip_reader("plant/react", "plant/job", ENV)
    await fleet.client.resume("plant/react", ENV)
    await source.advance(2 * MINUTE)
    assert await reacted_to(3) == ["01", "03", "07"]

    await fleet.client.rewind_reader("plant/react", "plant/job", ENV, count=3)
    assert await reacted_to(5) == ["01", "03", "07", "05", "07"]
    await fleet.client.undeploy("plant/react", ENV)
    assert await fleet.client.list_readers() == []


@on_sqlite
async def test_a_reaction_warns_of_an_unknown_schedule_and_keeps_its_reader(fleet):
    changes = await fleet.deploy(schedule("plant/react", after=Reaction("plant/jbo")))
    assert "It reacts to plant/jbo, which devtest does not have." in changes[-1].warnings
    with pytest.raises(ConflictError, match="is a reaction"):
        await fleet.client.remove_reader("plant/react", "plant/jbo", ENV)
