import os
import signal
from subprocess import PIPE, Popen

import pytest

from shiftbell.times import HOUR, MINUTE, SECOND, format_time
from shiftbell_agent.books import Claim
from shiftbell_agent.policies import MAX_QUEUED_RUNS
from shiftbell_agent.process import KILL_AFTER
from shiftbell_agent.procfs import group_lives, living_process
from shiftbell_agent.survivors import find_survivors
from tests.support.clock import START
from tests.support.rig import Rig, job
from tests.support.waiting import eventually

SAY_TICK = "echo $SHIFTBELL_SCHEDULED_AT"
THIRD_TIME_LUCKY = "echo attempt $SHIFTBELL_ATTEMPT; [ $SHIFTBELL_ATTEMPT = 3 ]"


def states(rig):
    return [run.state for run in rig.scheduler.running.values()]


def minutes(*numbers):
    return [format_time(START + number * MINUTE) for number in numbers]


async def test_a_timeout_ends_the_whole_group(rig, gate):
    run = rig.scheduler.run_now(job("a/b", f"({gate.script}) | cat", timeout=MINUTE), "manual")
    await gate.reached()
    await rig.advance(MINUTE - 1, finish=False)
    assert states(rig) == ["running"]
    rig.clock.advance(1)
    record = await run.ended
    assert (record.outcome, record.exit_code) == ("timed-out", None)
    assert rig.lines("system") == ["The command was ended by its timeout of 1m."]
    assert not group_lives(gate.pids[0])


async def test_a_child_that_ignores_the_timeout_is_killed_later(rig, gate):
    script = f"(trap '' TERM; {gate.script}) & wait"
    run = rig.scheduler.run_now(job("a/b", script, timeout=SECOND), "manual")
    await gate.reached()
    await rig.advance(SECOND, finish=False)
    await rig.advance(KILL_AFTER - 1, finish=False)
    assert group_lives(gate.pids[0])
    rig.clock.advance(1)
    assert (await run.ended).outcome == "timed-out"
    await eventually(lambda: not group_lives(gate.pids[0]))


async def test_attempts_share_a_run_and_the_last_delay_repeats(rig):
    failing = job("a/b", "echo $SHIFTBELL_ATTEMPT; exit 4", retries=3, retry_delays=(SECOND, HOUR))
    run = rig.scheduler.run_now(failing, "invoke")
    for attempts, delay in enumerate([SECOND, HOUR, HOUR], 1):
        await rig.advance(delay - 1)
        assert len(rig.lines()) == attempts
        await rig.advance(1)
    assert rig.records() == [await run.ended]
    assert (rig.records()[0].attempts, rig.records()[0].exit_code) == (4, 4)
    assert rig.lines(run_id=run.id) == ["1", "2", "3", "4"]


@pytest.mark.parametrize("how", ["stop", "crash"])
async def test_a_restart_between_attempts_loses_neither_run_nor_record(rig, how):
    flaky = job("a/b", f"cat; {THIRD_TIME_LUCKY}", retries=5)
    await rig.give(flaky, source="hub")
    run = rig.scheduler.run_now(flaky, "reaction", stdin=b"input\n")
    await rig.advance(4 * SECOND)
    await getattr(rig, how)()
    await rig.start()
    await rig.give(flaky, source="hub")
    await rig.advance(6 * SECOND)
    await rig.advance(10 * SECOND)
    [record] = rig.records()
    assert (record.run_id, record.outcome, record.attempts) == (run.id, "succeeded", 3)
    assert rig.lines() == [line for n in "123" for line in ("input", f"attempt {n}")]
    assert record.lines == len(rig.lines()) + len(rig.lines("system"))


async def test_a_retry_whose_schedule_is_gone_ends_as_its_last_attempt_did(rig):
    rig.scheduler.run_now(job("a/b", "exit 9", retries=1), "invoke")
    await rig.settle()
    await rig.stop()
    await rig.start()
    await rig.give(source="hub")
    assert [(r.outcome, r.exit_code) for r in rig.records()] == [("failed", 9)]


async def overlap(rig, gate, policy, ticks):
    await rig.give(job("a/b", f"{SAY_TICK}; {gate.script}", every=MINUTE, overlap=policy))
    await rig.advance(MINUTE, finish=False)
    await gate.reached()
    await rig.advance((ticks - 1) * MINUTE, finish=False)


async def test_by_default_a_tick_that_meets_a_run_is_skipped_with_a_warning(rig, gate):
    await overlap(rig, gate, "skip", 2)
    [in_flight] = rig.scheduler.running
    assert rig.outcomes() == ["skipped"]
    assert f"warning | Skipped: run {in_flight} was still in flight." in await rig.printed()


async def test_queued_ticks_run_in_order_and_the_queue_is_bounded(rig, gate):
    await overlap(rig, gate, "queue", MAX_QUEUED_RUNS + 2)
    assert states(rig) == ["running"] + ["queued"] * MAX_QUEUED_RUNS
    assert rig.outcomes() == ["skipped"]
    gate.open()
    await rig.settle()
    assert rig.lines() == minutes(*range(1, MAX_QUEUED_RUNS + 2))


async def test_replace_ends_the_old_run_before_the_new_one_starts(rig, gate):
    await overlap(rig, gate, "replace", 2)
    await gate.reached(2)
    assert not group_lives(gate.pids[0])
    gate.open()
    await rig.settle()
    assert rig.outcomes() == ["cancelled", "succeeded"]


async def test_allow_runs_them_side_by_side(rig, gate):
    await overlap(rig, gate, "allow", 3)
    await gate.reached(3)
    assert states(rig) == ["running"] * 3


async def test_catching_up_takes_turns_and_skips_no_tick_that_comes_meanwhile(rig, gate):
    script = f"{SAY_TICK}; {gate.script}"
    await rig.give(job("a/b", script, every=MINUTE, catch_up="all", catch_up_window=150 * SECOND))
    await rig.step(3 * MINUTE, finish=False)
    await rig.advance(2 * MINUTE, finish=False)
    assert states(rig) == ["running"]
    gate.open()
    await rig.settle()
    assert rig.lines() == minutes(1, 2, 3, 4, 5)
    assert rig.outcomes() == ["succeeded"] * 5


async def test_slots_are_given_out_in_order_and_waiting_shows(tmp_path, gate):
    async with Rig(tmp_path / "agent", slots=1) as rig:
        scripts = [gate.script, "echo 1", "echo never", "echo 2"]
        runs = [rig.scheduler.run_now(job("a/b", script), "invoke") for script in scripts]
        await rig.settle(finish=False)
        assert (states(rig), rig.scheduler.free_slots) == (["running"] + ["waiting"] * 3, 0)
        assert "Waiting for a slot" in await rig.printed()
        assert rig.scheduler.cancel(runs[2].id)
        assert (await runs[2].ended).outcome == "cancelled"
        gate.open()
        await rig.settle()
        assert (rig.lines(), rig.scheduler.free_slots) == (["1", "2"], 1)


async def test_a_cancelled_run_is_not_tried_again(rig, gate):
    run = rig.scheduler.run_now(job("a/b", gate.script, retries=3), "invoke")
    await gate.reached()
    rig.scheduler.cancel(run.id, "Cancelled by ada.")
    record = await run.ended
    assert (record.outcome, record.attempts, record.message) == (
        "cancelled",
        1,
        "Cancelled by ada.",
    )


async def test_a_run_id_runs_once_even_across_a_restart(rig):
    once = job("a/b", "echo ran")
    first = rig.scheduler.run_now(once, "invoke", run_id="chosen")
    assert rig.scheduler.run_now(once, "invoke", run_id="chosen") is first
    record = await first.ended
    await rig.stop()
    await rig.start()
    assert await rig.scheduler.run_now(once, "invoke", run_id="chosen").ended == record
    assert rig.lines() == ["ran"]


async def test_stopping_lets_the_run_finish_and_starts_nothing_else(rig, gate):
    await overlap(rig, gate, "queue", 2)
    rig.agent.stop()
    await rig.advance(2 * MINUTE, finish=False)
    gate.open()
    await rig.exited()
    assert rig.outcomes() == ["skipped", "succeeded"]
    assert len(gate.pids) == 1


@pytest.mark.parametrize("policy", [{"overlap": "replace"}, {"timeout": 30 * SECOND}])
async def test_policies_reach_a_command_that_outlived_the_last_agent(rig, policy):
    scheduled = job("a/b", every=MINUTE, **policy)
    await rig.give(scheduled, source="hub")
    await rig.advance(MINUTE - 1)
    run_id = rig.scheduler.timetable.lanes["a/b"].upcoming.run.id
    await rig.crash()
    command = ["/bin/sh", "-c", "echo ready; read never"]
    env, pipes = {"SHIFTBELL_RUN_ID": run_id}, {"stdin": PIPE, "stdout": PIPE}
    with Popen(command, env=env, start_new_session=True, **pipes) as survivor:
        survivor.stdout.readline()
        await rig.start()
        await rig.give(scheduled, source="hub")
        assert not rig.scheduler.is_idle("a/b")
        await rig.advance(MINUTE + 1 if "overlap" in policy else 30 * SECOND, finish=False)
        await eventually(lambda: survivor.poll() is not None)
        assert survivor.returncode == -signal.SIGTERM
    await eventually(lambda: rig.scheduler.is_idle("a/b"))
    assert rig.outcomes()[0] == "interrupted"


async def test_a_reused_process_id_is_no_survivor():
    pid, _, started = living_process(os.getpid())
    claims = {
        run_id: Claim("a/b", "0.1.0", "host", "cron", START, process=(pid, at))
        for run_id, at in {"same": started, "reused": started - 1}.items()
    }
    assert list(find_survivors(claims)) == ["same"]


async def test_attempts_of_a_run_with_no_tick_share_one_time(rig):
    rig.scheduler.run_now(job("a/b", f"{SAY_TICK}; exit 1", retries=1), "invoke")
    await rig.advance(MINUTE)
    first, second = rig.lines()
    assert first == second
