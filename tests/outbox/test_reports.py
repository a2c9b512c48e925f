"""What a whole agent tells its hub about its schedules and its runs."""

import pytest

from shiftbell.times import DAY, MINUTE, SECOND, to_datetime
from shiftbell.wire.session import Health, Hello, identity_of
from shiftbell_agent import reporter
from shiftbell_agent.uplink import Uplink
from shiftbell_hub.links.agents import agents_around, holdings_in, runs_in
from shiftbell_hubclient.dialer import Dialer
from tests.support.clock import START, ManualClock
from tests.support.outboxes import SCHEDULE, fill, flushed
from tests.support.rig import Gate, Rig, job
from tests.support.waiting import PATIENCE, eventually


@pytest.fixture
async def rig(hub, token, tmp_path):
    async with Rig(tmp_path / "agent", ManualClock(), hub=hub.url, token=token) as rig:
        await flushed(rig.agent.part(Uplink))
        yield rig


async def holdings_become(hub, *names):
    async def held():
        found = {holding.schedule: holding for holding in await hub.db.read(holdings_in)}
        return found if found.keys() == set(names) else None

    return await eventually(held)


async def test_the_hub_learns_the_hosts_own_schedules_but_not_their_passwords(hub, rig, clock):
    kept = job("plant/kept", env={"PASSWORD": "hunter2"}, version="1.2.0")
    await rig.give(kept, job("plant/removed"), problems={"bad.yaml": "Line 3 is wrong."})
    held = await holdings_become(hub, "plant/kept", "plant/removed", "bad.yaml")
    assert (held["plant/kept"].version, held["bad.yaml"].problem) == ("1.2.0", "Line 3 is wrong.")
    assert held["plant/kept"].own.env == {"PASSWORD": "***"}

    clock.advance(MINUTE)
    await rig.give(kept, job("plant/new"))
    held = await holdings_become(hub, "plant/kept", "plant/new")
    assert (held["plant/kept"].changed_at, held["plant/new"].changed_at) == (START, START + MINUTE)


async def test_a_run_that_lasts_is_shown_until_it_ends(hub, rig, tmp_path, monkeypatch):
    async def none_in_flight():
        return not await hub.db.read(runs_in)

    monkeypatch.setattr(reporter, "SHORTEST_RUN_REPORTED", 0.1)
    gate = Gate(tmp_path / "gate")
    run = rig.scheduler.run_now(job("plant/slow", gate.script), "manual")
    (shown,) = await eventually(lambda: hub.db.read(runs_in, "devtest", "plant/slow"))
    assert (shown.run_id, shown.agent) == (run.id, "line-1")
    gate.open()
    await eventually(none_in_flight)


@pytest.mark.parametrize("database", [None])
async def test_commands_know_their_environment_after_a_restart_with_no_hub(rig, proxy):
    await rig.stop()
    proxy.cut()
    rig.options["hub"] = proxy.url
    await rig.start()
    await rig.give(job("plant/where", "test $SHIFTBELL_ENV = devtest", every=SECOND))
    await rig.advance(SECOND)
    assert [record.outcome for record in rig.records()] == ["succeeded"]


async def test_after_days_away_last_success_goes_by_run_time_and_last_contact_does_not(
    hub, rig, clock, client
):
    await rig.give(job(SCHEDULE))
    await holdings_become(hub, SCHEDULE)
    clock.advance(3 * DAY)
    await fill(rig.agent.store, [0])
    await flushed(rig.agent.part(Uplink))
    (status,) = (await client.status(SCHEDULE)).schedules
    assert status.last_success == to_datetime(START)
    assert status.copies[0].last_contact == to_datetime(START + 3 * DAY)


async def test_one_schedules_agents_are_found_without_reading_the_fleet(hub, rig, token):
    async def found(schedule, label, identities=()):
        agents = await hub.db.read(agents_around, "devtest", schedule, label, identities)
        return [agent.name for agent in agents]

    await rig.give(job(SCHEDULE))
    await holdings_become(hub, SCHEDULE)
    key, odd = b"k" * 32, '50% "ü" \\_/'
    async with Dialer(hub.url, token) as dialer, dialer.dial(PATIENCE) as (channel, _):
        channel.send(Hello(1, 1, key, "a", "line-2", "1.0", {"cell": odd}, (), Health(START)))
        await channel.receive(PATIENCE)
    assert await found("a/b", ("cell", odd)) == ["line-2"]
    assert await found("a/b", ("cell", "%")) == []
    assert await found(SCHEDULE, ("cell", "9")) == ["line-1"]
    assert await found("a/b", ("cell", "9"), {identity_of(key)}) == ["line-2"]
