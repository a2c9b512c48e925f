import asyncio
from uuid import uuid7

import pytest

from shiftbell.api.working import USUAL_WAIT
from shiftbell.errors import (
    ConflictError,
    InvalidError,
    NotFoundError,
    UnavailableError,
)
from shiftbell.times import MINUTE, SECOND
from shiftbell_hub.links.agents import runs_in
from shiftbell_hubclient import HubClient
from tests.fleet.conftest import ENV, schedule
from tests.support.rig import Gate
from tests.support.waiting import eventually

on_sqlite = pytest.mark.parametrize("database", [None])


async def test_a_repeated_request_runs_once(fleet, tmp_path):
    await fleet.agent()
    await fleet.deploy(schedule(script=f"echo ran | tee -a {tmp_path}/stamps; exit 3"))
    run_id = uuid7()

    def invoke():
        return fleet.client.invoke("plant/job", ENV, "direct:schedule", run_id=run_id)

    first, second = await asyncio.gather(invoke(), invoke())
    assert await fleet.output(first) == ["ran", "The command exited with 3."]
    assert first == second == await invoke()
    await fleet.queue()
    [record] = await fleet.records()
    assert (record["trigger"], record["agent"], record["exit_code"]) == ("invoke", "line-1", 3)
    assert (tmp_path / "stamps").read_text() == "ran\n"


@on_sqlite
async def test_what_cannot_be_invoked_is_refused_with_the_reason(fleet):
    await fleet.deploy(schedule(requirements={"site": "a"}), schedule("plant/x", "echo {{x}}"))
    await fleet.agent("elsewhere")
    for error, why, name, more in [
        (NotFoundError, "not deployed", "plant/absent", {}),
        (ConflictError, "no value for x", "plant/x", {}),
        (InvalidError, "It has direct:schedule", "plant/job", {"endpoint": "direct:other"}),
        (UnavailableError, "label site=a", "plant/job", {}),
        (NotFoundError, "no agent 'nobody'", "plant/job", {"agent": "nobody"}),
        (InvalidError, "lacks a label", "plant/job", {"agent": "elsewhere"}),
    ]:
        with pytest.raises(error, match=why):
            await fleet.client.invoke(name, ENV, **more)


@on_sqlite
async def test_a_run_that_no_agent_takes_promptly_never_runs(fleet):
    rig = await fleet.agent()
    await fleet.deploy(schedule(), to=[rig])

    rig.proxy.stall()
    invoking = asyncio.create_task(fleet.client.invoke("plant/job", ENV))
    await fleet.queue("waiting")
    fleet.clock.advance(USUAL_WAIT)
    with pytest.raises(UnavailableError, match="line-1 did not answer"):
        await invoking

    rig.proxy.cut()
    await fleet.connected("line-1", False)
    with pytest.raises(UnavailableError, match="out of touch"):
        await fleet.client.invoke("plant/job", ENV)

    rig.proxy.heal()
    await fleet.connected("line-1")
    run = await fleet.client.invoke("plant/job", ENV)
    assert [record["run_id"] for record in await fleet.records(at_least=1)] == [run.run_id]


@on_sqlite
@pytest.mark.parametrize("lost", [True, False])
async def test_a_run_that_is_lost_or_held_up_on_its_way_does_not_start_late(fleet, lost):
    rig = await fleet.agent()
    await fleet.deploy(schedule(), to=[rig])
    await fleet.output(await fleet.client.invoke("plant/job", ENV))

    # The agent has only just answered, so the hub trusts the link.
    rig.proxy.stall("down")
    await fleet.client.invoke("plant/job", ENV)
    fleet.clock.advance(20 * SECOND)
    if lost:
        rig.proxy.cut()
    rig.proxy.heal()
    assert await fleet.outcomes(at_least=2) == ["succeeded", "missed"]
    assert rig.outcomes() == ["succeeded"]


async def test_cancel_ends_an_invoked_run_and_it_is_not_retried(fleet, tmp_path):
    gate = Gate(tmp_path / "gate")
    await fleet.agent()
    await fleet.deploy(schedule(script=gate.script, retries=2))
    run = await fleet.client.invoke("plant/job", ENV)
    await gate.reached()

    token = (await fleet.client.create_token("operator", "production")).token
    async with HubClient(fleet.hub.url, token) as outsider:
        with pytest.raises(NotFoundError):
            await outsider.cancel(run.run_id)
    assert (await fleet.client.cancel(run.run_id)).agent == "line-1"
    [record] = await fleet.records(at_least=1)
    assert (record["outcome"], record["attempts"]) == ("cancelled", 1)
    with pytest.raises(ConflictError, match="already ended"):
        await fleet.client.cancel(run.run_id)


@on_sqlite
async def test_cancelling_a_tick_on_an_agent_that_is_away_takes_effect_on_return(fleet, tmp_path):
    gate = Gate(tmp_path / "gate")
    rig = await fleet.agent()
    await fleet.deploy(schedule(script=gate.script, every=MINUTE, singleton=False), to=[rig])
    await rig.advance(MINUTE, finish=False)
    await gate.reached()
    await rig.advance(2 * SECOND, finish=False)
    [running] = await eventually(lambda: fleet.hub.db.read(runs_in, ENV))

    rig.proxy.cut()
    await fleet.connected("line-1", False)
    assert "when it returns" in (await fleet.client.cancel(running.run_id)).message
    rig.proxy.heal()
    assert await fleet.outcomes(at_least=1) == ["cancelled"]


@on_sqlite
async def test_a_slow_link_can_be_given_longer(fleet):
    rig = await fleet.agent()
    await fleet.deploy(schedule(), to=[rig])
    rig.proxy.stall()
    invoking = asyncio.create_task(fleet.client.invoke("plant/job", ENV, wait=4 * USUAL_WAIT))
    await fleet.queue("waiting")
    fleet.clock.advance(3 * USUAL_WAIT)
    rig.proxy.heal()
    assert await fleet.output(await invoking) == ["The command exited with 0."]


async def test_one_agents_veto_does_not_block_what_another_can_run(fleet):
    await fleet.agent("a-refuser", allow_commands=("true",))
    able = await fleet.agent("able")
    await fleet.deploy(schedule(script="echo ran"), to=[able])

    async def refusal_shown():
        [status] = (await fleet.client.status("plant/job", ENV)).schedules
        return any("a-refuser" in concern.message for concern in status.concerns) and status

    assert (await eventually(refusal_shown)).state == "ok"
    await fleet.client.invoke("plant/job", ENV)
    assert await fleet.outcomes(at_least=1) == ["succeeded"]
