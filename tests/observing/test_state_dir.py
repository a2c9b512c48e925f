from contextlib import aclosing

import pytest

from shiftbell.api.observing import Events, Logs, Status, Why
from shiftbell.errors import NotFoundError
from shiftbell.times import HOUR, MINUTE, SECOND, to_datetime
from shiftbell_agent.inspection import Inspector
from tests.support.clock import START
from tests.support.rig import Gate, Rig, job

NAME = "plant/check"


@pytest.fixture
async def rig(tmp_path):
    async with Rig(tmp_path / "agent") as rig:
        yield rig


@pytest.fixture
async def inspector(rig):
    async with Inspector(rig.state_dir, rig.clock) as inspector:
        yield inspector


async def items(inspector, request):
    return [item async for batch in inspector.batches(request) for item in batch]


async def test_a_running_agents_store_answers_as_a_hub_would(rig, inspector):
    await rig.give(job(NAME, "echo 50% full; exit 3", every=MINUTE), job("plant/quiet", every=HOUR))
    await rig.advance(2 * MINUTE + SECOND)

    failing, quiet = (await inspector.call(Status())).schedules
    assert (failing.schedule, failing.state, failing.failures) == (NAME, "failing", 2)
    assert (quiet.state, quiet.next_tick) == ("ok", to_datetime(START + HOUR))

    first, second = await items(inspector, Events(family="schedule", with_body=True))
    assert (first.body["exit_code"], first.body["agent"]) == (3, "line-1")
    assert await items(inspector, Events(family="schedule", last=1, with_body=True)) == [second]

    lines = await items(inspector, Logs(NAME, query="50%"))
    assert [line.run_id for line in lines] == [first.run_id, second.run_id]
    lines = await items(inspector, Logs(run_id=second.run_id))
    assert [(line.stream, line.line[:25]) for line in lines] == [
        ("stdout", "50% full"),
        ("system", "The command exited with 3"),
    ]
    assert await items(inspector, Logs(NAME, last=2)) == lines
    for request in (Logs("plant/chek"), Logs(run_id="nothing")):
        with pytest.raises(NotFoundError):
            await items(inspector, request)


async def test_why_accounts_for_ticks_around_a_stop(rig, inspector):
    async def why(at):
        [explanation] = await inspector.call(Why(NAME, to_datetime(at)))
        return explanation.verdict, explanation.answer

    hourly = job(NAME, every=HOUR)
    await rig.give(hourly)
    await rig.advance(HOUR + SECOND)
    await rig.stop()
    rig.clock.advance(3 * HOUR + 5 * MINUTE)
    assert (await why(START - HOUR))[0] == "not-deployed"
    assert (await why(START + HOUR))[0] == "ran"
    assert "the agent is not running" in (await why(START + 3 * HOUR))[1]
    [agent] = (await inspector.call(Status())).agents
    assert "No agent is running" in agent.concerns[0].message

    await rig.start()
    await rig.give(hourly)
    assert "was missed on line-1, one of 3 ticks" in (await why(START + 3 * HOUR))[1]


async def test_following_a_run_ends_when_it_does(rig, inspector, tmp_path):
    gate = Gate(tmp_path / "gate")
    await rig.give(job(NAME, f"{gate.script}; echo through", every=MINUTE))
    await rig.advance(MINUTE, finish=False)
    await gate.reached()
    [row] = (await inspector.call(Status(NAME))).schedules
    assert row.state == "running"
    async with aclosing(inspector.batches(Logs(run_id=row.running[0], follow=True))) as batches:
        gate.open()
        lines = [line.line async for batch in batches for line in batch]
    assert lines == ["through", "The command exited with 0."]


async def test_why_gives_the_run_of_a_tick_that_a_wrong_clock_had_called_missed(rig, inspector):
    await rig.give(job(NAME, every=MINUTE))
    await rig.step(24 * HOUR)
    await rig.step(-24 * HOUR)
    await rig.advance(MINUTE)
    assert rig.outcomes() == ["succeeded", "succeeded"]
    [explanation] = await inspector.call(Why(NAME, to_datetime(START + MINUTE)))
    assert "succeeded" in explanation.answer
    assert "missed" not in explanation.answer.lower()
