"""Who leads, with whole agents and a hub on a manual clock."""

import asyncio

import pytest

from shiftbell.errors import ConflictError, NotFoundError
from shiftbell.times import HOUR, MINUTE, SECOND
from shiftbell_agent.store import StoreError
from shiftbell_agent.uplink import Uplink
from tests.lead.crew import ENV, NAME, seat_of
from tests.support.clock import START
from tests.support.ports import reserved_port
from tests.support.proxy import Proxy
from tests.support.rig import Gate
from tests.support.waiting import eventually

on_sqlite = pytest.mark.parametrize("database", [None], ids=["sqlite"])


def port_of(hub):
    return int(hub.url.rpartition(":")[2])


async def granted(crew, leader, tick):
    """Go to four seconds before the tick, and wait until the leader may run it."""
    await crew.jump(tick - 4 * SECOND - crew.clock.now())
    await eventually(lambda: seat_of(leader).through >= tick)


@on_sqlite
async def test_the_fleet_shows_each_role_and_why_failover_is_not_armed(crew, site, admin_token):
    await crew.deploy()
    assert "no matching agent" in (await crew.placement()).why_not_armed
    await crew.leads(await crew.add("a"))
    assert "no second agent" in (await crew.placement()).why_not_armed
    await crew.add("b")
    await crew.add("c")
    await crew.deploy(name="plant/everywhere", singleton=False)
    assert "stayed connected" in (await crew.placement()).why_not_armed
    await crew.jump(5 * SECOND)
    await crew.placed(lambda p: p.failover_armed and all(copy.version for copy in p.copies))

    site.use_hub(crew.hub.url, admin_token)
    rows = (await site.run("get", "fleet", "--env", ENV, "--json")).rows
    assert [(r["agent"], r["role"], r["state"], r["failover_armed"]) for r in rows[3:]] == [
        ("a", "leader", "running", True),
        ("b", "standby", "waiting", True),
        ("c", "spare", "waiting", True),
    ]
    assert [row["role"] for row in rows[:3]] == ["active"] * 3


async def test_a_granted_tick_is_unknown_after_a_takeover_until_the_old_leader_reports(crew):
    leader, standby = await crew.pair()
    await granted(crew, leader, START + MINUTE)
    await crew.crash(leader)
    await crew.taken_over_by(standby)
    assert await crew.changes() == [("a", "first"), ("b", "silent")]

    async def of_that_tick():
        found = await crew.records()
        return [(r["agent"], r["outcome"]) for r in found if "12:01:00" in r["scheduled_at"]]

    assert await of_that_tick() == [("a", "unknown")]
    await crew.jump(10 * MINUTE)
    await leader.start()

    async def resolved():
        found = [r for r in await crew.records() if r["agent"] == "a"]
        return found if found and found[-1]["outcome"] != "unknown" else None

    (record,) = await eventually(resolved)
    assert (record["outcome"], record.get("ticks", 1)) == ("missed", 1)
    assert await of_that_tick() == [("a", "missed")]
    assert (await crew.placement()).leader == "b"


@on_sqlite
async def test_the_successor_skips_ticks_until_the_timeout_of_a_run_in_flight(crew, tmp_path):
    gate = Gate(tmp_path / "gate")
    leader, standby = await crew.pair(gate.script, timeout=HOUR)
    await granted(crew, leader, START + MINUTE)
    await crew.jump(4 * SECOND)
    await gate.reached()

    async def known_to_be_busy():
        return (await crew.standing()).busy_until

    await eventually(known_to_be_busy)
    await crew.crash(leader)
    gate.open()
    await crew.taken_over_by(standby)
    await crew.jump(MINUTE)
    await eventually(lambda: "skipped" in standby.outcomes())
    assert len(gate.pids) == 1
    await crew.jump(2 * HOUR)
    await eventually(lambda: "succeeded" in standby.outcomes())


@on_sqlite
async def test_a_leader_that_cannot_store_a_claim_loses_the_lead(crew, monkeypatch):
    leader, standby = await crew.pair()
    await granted(crew, leader, START + MINUTE)

    async def refuse():
        raise StoreError("The disk is full.")

    monkeypatch.setattr(leader.agent.store, "commit", refuse)
    await crew.jump(4 * SECOND)
    await eventually(lambda: leader.scheduler.books.trouble)
    await crew.taken_over_by(standby)
    await crew.jump(MINUTE)
    await eventually(lambda: "succeeded" in standby.outcomes())
    assert "succeeded" not in leader.outcomes()


@on_sqlite
async def test_promote_does_not_advise_force_while_a_standby_will_take_over(crew):
    leader, _ = await crew.pair()
    await crew.crash(leader)
    with pytest.raises(ConflictError, match="Its standby, b, takes over"):
        await crew.client.promote(NAME, ENV, "b")


@on_sqlite
async def test_a_silent_standby_gives_way_to_a_spare_and_does_not_come_back(crew):
    _, standby = await crew.pair()
    await crew.add("c")
    await crew.crash(standby)
    assert "b, is out of touch" in (await crew.placement()).why_not_armed

    async def replaced():
        return (await crew.placement()).standby == "c"

    await crew.pass_seconds_until(replaced)
    await standby.start()
    await eventually(lambda: seat_of(standby).term.standby == crew.identities["c"])


async def test_a_leader_that_shuts_down_hands_over_between_two_ticks(crew):
    leader, standby = await crew.pair()
    await granted(crew, leader, START + MINUTE)
    await leader.stop()
    await crew.leads(standby)
    await crew.jump(4 * SECOND)
    await crew.recorded(("b", "succeeded"))
    assert await crew.changes() == [("a", "first"), ("b", "shutdown")]


@on_sqlite
async def test_a_leader_with_no_heir_keeps_the_lead_and_a_newcomer_waits_for_it(crew):
    leader = await crew.lone()
    await leader.stop()
    await crew.seen("a", "away")
    newcomer = await crew.add("b")
    placement = await crew.placement()
    assert (placement.leader, placement.needs_attention) == ("a", True)
    assert "b waits for a" in placement.why_not_armed
    assert f"shiftbell promote {NAME} --env {ENV} --agent b --force" in placement.why_not_armed
    with pytest.raises(ConflictError, match="--force"):
        await crew.client.promote(NAME, ENV, "b")

    assert "may run twice" in (await crew.client.promote(NAME, ENV, "b", force=True)).message
    await crew.leads(newcomer)
    await crew.jump(MINUTE)
    await crew.recorded(("b", "succeeded"))
    await leader.start()
    await eventually(lambda: seat_of(leader).term.leader == crew.identities["b"])


@on_sqlite
async def test_promotion_waits_for_the_run_in_flight(crew, site, admin_token, tmp_path):
    gate = Gate(tmp_path / "gate")
    leader = await crew.lone(gate.script, when_hub_unreachable="keepLeading")
    heir = await crew.add("b")
    await crew.jump(MINUTE)
    await gate.reached()
    await crew.seen("b", "steady")
    assert "keepLeading" in (await crew.placement()).why_not_armed

    site.use_hub(crew.hub.url, admin_token)
    command = asyncio.create_task(site.run("promote", NAME, "--env", ENV, "--agent", "b"))

    async def asked_to_release():
        return (await crew.standing()).handover == "release"

    await eventually(asked_to_release)
    assert (await crew.placement()).leader == "a"
    gate.open()
    assert (await command).out.startswith("b ")
    await crew.leads(heir)
    assert leader.outcomes() == ["succeeded"]
    assert await crew.changes() == [("a", "first"), ("b", "promoted")]
    assert "already leads" in (await crew.client.promote(NAME, ENV, "b")).message


@on_sqlite
async def test_promote_names_what_is_wrong(crew):
    await crew.add("a", labels={"site": "north"})
    away = await crew.add("b", labels={"site": "north"})
    await crew.add("c")
    await crew.crash(away)
    await crew.deploy(requirements={"site": "north"})
    await crew.deploy(name="plant/everywhere", singleton=False)
    for schedule, agent, kind, words in [
        ("plant/other", "a", NotFoundError, "not deployed"),
        ("plant/everywhere", "a", ConflictError, "has no leader"),
        (NAME, "z", NotFoundError, "no agent 'z'"),
        (NAME, "b", ConflictError, "b is out of touch"),
        (NAME, "c", ConflictError, "requirements"),
    ]:
        with pytest.raises(kind, match=words):
            await crew.client.promote(schedule, ENV, agent, force=True)


async def test_the_lead_follows_requirements_and_outlives_an_undeploy(crew):
    await crew.lone()
    southern = await crew.add("b", labels={"site": "south"})
    await crew.deploy(requirements={"site": "south"})
    await crew.leads(southern)
    await crew.client.undeploy(NAME, ENV)
    await eventually(lambda: seat_of(southern).term.leader is None)
    await eventually(lambda: NAME not in southern.scheduler.jobs)
    await crew.jump(10 * MINUTE + 30 * SECOND)
    await crew.deploy(requirements={"site": "south"})
    await crew.leads(southern)
    await crew.jump(30 * SECOND)
    await crew.recorded(("b", "succeeded"))
    assert await crew.changes() == [("a", "first"), ("b", "unmatched"), ("b", "first")]


@on_sqlite
async def test_standing_down_needs_the_hub_and_only_the_hubs_silence(crew):
    async with Proxy(port_of(crew.hub)) as uplink:
        leader, standby = await crew.pair(urls=(uplink.url, None), when_hub_unreachable="standDown")
        uplink.cut()
        await crew.seen("a", "away")
        await crew.taken_over_by(standby)
        await crew.jump(5 * MINUTE)
        await eventually(leader.records)
        assert set(leader.outcomes()) == {"missed"}
        assert "stands down without the hub" in leader.records()[0].message

        uplink.heal()
        await eventually(lambda: not seat_of(leader).leads(crew.identities["a"]))

        async def flushed():
            return leader.agent.part(Uplink).sync.backlog == 0 and await crew.records()

        # Those ticks were the successor's, so only its word on them counts.
        assert {record["agent"] for record in await eventually(flushed)} == {"b"}


@on_sqlite
async def test_a_pair_that_cannot_reach_each_other_says_so_and_runs_on_the_hubs_grants(crew):
    async with Proxy() as nowhere:
        leader = await crew.lone()
        await crew.add("b", peer_advertise=("127.0.0.1", nowhere.port))
        await crew.jump(5 * SECOND)
        await crew.placed(lambda placement: "not yet reached" in placement.why_not_armed)
        await granted(crew, leader, START + MINUTE)
        await crew.jump(4 * SECOND)
        await crew.recorded(("a", "succeeded"))

        async def noticed():
            return f"connect to 127.0.0.1:{nowhere.port}" in (await crew.placement()).why_not_armed

        await crew.pass_seconds_until(noticed)


@on_sqlite
async def test_the_standby_keeps_its_port_and_grants_after_a_restart_without_the_hub(crew):
    async with Proxy(port_of(crew.hub)) as uplink:
        leader = await crew.lone(url=uplink.url)
        standby = await crew.add("b", uplink.url, peer_listen=("127.0.0.1", reserved_port()))
        await crew.jump(5 * SECOND)
        await crew.placed(lambda placement: placement.failover_armed)
        uplink.cut()
        await standby.stop()
        del standby.options["peer_listen"]
        await standby.start()
        await crew.jump(50 * SECOND)

        async def has_run():
            return "succeeded" in leader.outcomes()

        await crew.pass_seconds_until(has_run)


@on_sqlite
async def test_an_agent_that_refuses_the_command_leads_only_while_no_other_can(crew):
    strict = await crew.add("a", allow_commands=("/bin/true",))
    await crew.deploy()
    await crew.leads(strict)
    await crew.leads(await crew.add("b"))
    await crew.jump(5 * SECOND)
    await crew.seen("a", "steady")
    await crew.seen("b", "steady")
    placement = await crew.placement()
    assert (placement.standby, placement.why_not_armed) == (None, "It is refused on a.")
    assert await crew.changes() == [("a", "first"), ("b", "refused")]
    with pytest.raises(ConflictError, match="refuses to run"):
        await crew.client.promote(NAME, ENV, "a")

    await strict.stop()
    del strict.options["allow_commands"]
    await strict.start()
    await crew.seen("a", "new")
    await crew.jump(20 * SECOND)
    await crew.placed(lambda placement: placement.failover_armed)
