"""Every tick is accounted for: across restarts, edits, pauses, permits and bad clocks."""

import random

import pytest
from msgspec.structs import replace

from shiftbell.ledger import CLAIM_AHEAD, FOREVER, Permit
from shiftbell.times import DAY, HOUR, MINUTE, SECOND, format_time
from shiftbell_agent.forecast import forecast
from shiftbell_agent.store import StoreError
from tests.support.clock import START
from tests.support.rig import Rig, job

EACH_SECOND = job("plant/pulse", every=SECOND)
EACH_MINUTE = job("plant/minute", cron="* * * * *")


def story(rig, unit=SECOND):
    """Each record as its outcome, its first tick and how many ticks it covers."""
    return [(r.outcome, (r.scheduled_at - START) // unit, r.ticks) for r in rig.records()]


async def restart(rig, *jobs, after=0):
    await rig.stop()
    rig.clock.advance(after)
    await rig.start()
    await rig.give(*jobs, source="hub")


async def test_a_tick_is_claimed_early_but_never_starts_early(rig):
    await rig.give(EACH_SECOND)
    await rig.advance(SECOND - 1)
    assert rig.scheduler.ledger("plant/pulse").claimed[-1][1] == START + SECOND
    assert rig.records() == []
    await rig.advance(1)
    [record] = rig.records()
    assert (record.trigger, record.started_at) == ("every", START + SECOND)


async def test_a_clean_stop_gives_an_unstarted_claim_back(rig):
    await rig.give(EACH_SECOND, source="hub")
    await rig.advance(SECOND - CLAIM_AHEAD)
    await restart(rig, EACH_SECOND)
    await rig.advance(CLAIM_AHEAD)
    assert story(rig) == [("succeeded", 1, 1)]


async def test_a_crash_after_the_claim_is_recorded_and_never_run_again(rig, gate):
    held = job("plant/held", gate.script, every=MINUTE)
    await rig.give(held, source="hub")
    await rig.advance(MINUTE, finish=False)
    await gate.reached()
    await rig.crash()
    await rig.start()
    await rig.give(held, source="hub")
    assert story(rig, MINUTE) == [("interrupted", 1, 1)]
    assert len(gate.pids) == 1


async def test_a_month_switched_off_makes_one_record_and_one_run(rig):
    await rig.give(EACH_SECOND, source="hub")
    await restart(rig, EACH_SECOND, after=30 * DAY)
    assert story(rig) == [("missed", 1, 2_591_999), ("succeeded", 2_592_000, 1)]
    assert rig.records()[0].message.endswith("the agent was not running.")


async def test_a_step_forward_is_noticed_and_brings_no_burst(rig):
    await rig.give(EACH_SECOND)
    await rig.advance(SECOND - CLAIM_AHEAD)
    await rig.step(HOUR + CLAIM_AHEAD)
    assert story(rig) == [("missed", 1, 3600), ("succeeded", 3601, 1)]
    assert "the clock stepped forward" in rig.records()[0].message
    assert "forward by 1h" in rig.notices()[0].message


async def test_no_tick_runs_again_after_a_step_back(rig):
    await rig.give(job("plant/ten", every=10 * SECOND))
    await rig.advance(30 * SECOND)
    await rig.step(-30 * SECOND)
    await rig.advance(40 * SECOND)
    assert story(rig) == [("succeeded", second, 1) for second in (10, 20, 30, 40)]


async def test_the_loop_notices_a_step_back_by_itself(rig):
    await rig.give(EACH_MINUTE)
    rig.clock.step(-DAY)
    rig.clock.advance(SECOND)
    await rig.advance(MINUTE)
    assert [record.scheduled_at for record in rig.records()] == [START - DAY + MINUTE]


async def test_records_from_1970_say_that_the_clock_was_not_set(rig):
    await rig.step(-START)
    await rig.give(EACH_SECOND)
    await rig.advance(SECOND)
    await rig.step(START)
    await rig.advance(SECOND)
    assert [(r.outcome, r.clock_synced) for r in rig.records()] == [
        ("succeeded", False),
        ("succeeded", True),
    ]


async def test_an_edit_just_before_a_tick_applies_to_that_tick(rig):
    await rig.give(job("plant/edit", "echo old", every=SECOND))
    await rig.advance(SECOND - 1)
    await rig.give(job("plant/edit", "echo new", every=SECOND))
    await rig.advance(1)
    assert (story(rig), rig.lines()) == ([("succeeded", 1, 1)], ["new"])


async def test_ticks_before_an_edit_are_counted_by_the_old_cron(rig):
    await rig.give(EACH_MINUTE, source="hub")
    await restart(rig, job("plant/minute", every=SECOND), after=3 * MINUTE)
    await rig.advance(SECOND)
    assert story(rig) == [("missed", 60, 3), ("succeeded", 181, 1)]


async def test_nothing_is_owed_while_a_schedule_is_taken_away(rig):
    await rig.give(EACH_MINUTE)
    await rig.give()
    await rig.advance(HOUR)
    await rig.give(EACH_MINUTE)
    await rig.advance(MINUTE)
    assert story(rig, MINUTE) == [("succeeded", 61, 1)]


async def test_ticks_of_a_schedule_with_a_problem_are_missed_for_that_reason(rig):
    await rig.give(EACH_MINUTE)
    await rig.give(problems={"plant/minute": "There is no value for port."})
    await rig.advance(3 * MINUTE)
    await rig.give(EACH_MINUTE)
    assert story(rig, MINUTE) == [("missed", 1, 2), ("succeeded", 3, 1)]
    assert "no value for port" in rig.records()[0].message


async def test_an_unknown_time_zone_is_a_problem_of_that_schedule_alone(rig):
    await rig.give(job("plant/far", cron="* * * * *", timezone="Mars/Gale"), EACH_MINUTE)
    await rig.advance(MINUTE)
    assert "Mars/Gale" in rig.scheduler.problems["plant/far"]
    assert rig.outcomes() == ["succeeded"]


async def test_a_timed_pause_ends_by_itself_also_across_a_restart(rig):
    paused = replace(EACH_MINUTE, paused_until=START + 5 * MINUTE)
    await rig.give(paused, source="hub")
    await restart(rig, paused, after=30 * SECOND)
    assert rig.scheduler.next_tick("plant/minute") == START + 5 * MINUTE
    await rig.advance(5 * MINUTE)
    assert story(rig, MINUTE) == [("skipped", 1, 4), ("succeeded", 5, 1)]


async def test_resuming_does_not_catch_up_on_the_pause(rig):
    await rig.give(replace(EACH_SECOND, paused_until=FOREVER))
    await rig.advance(MINUTE)
    await rig.give(EACH_SECOND)
    assert story(rig) == [("skipped", 1, 60)]


async def test_a_job_that_needs_a_permit_runs_only_what_is_permitted(rig):
    await rig.give(replace(EACH_SECOND, needs_permit=True), source="hub")
    await rig.advance(3 * SECOND)
    assert rig.records() == []
    permit = Permit(START + 3 * SECOND, START + 5 * SECOND, "nobody granted it")
    rig.scheduler.permit("plant/pulse", permit)
    await rig.advance(6 * SECOND)
    assert rig.scheduler.next_tick("plant/pulse") == START + 6 * SECOND
    rig.scheduler.permit("plant/pulse", replace(permit, through=None))
    await rig.settle()
    assert story(rig) == [
        ("succeeded", 4, 1),
        ("succeeded", 5, 1),
        ("missed", 6, 3),
        ("succeeded", 9, 1),
    ]
    assert rig.records()[2].message.endswith("nobody granted it.")


async def test_a_run_in_flight_on_the_last_leader_counts_as_an_overlap(rig):
    rig.scheduler.permit("plant/pulse", Permit(START, busy_until=START + 2 * SECOND))
    await rig.give(replace(EACH_SECOND, needs_permit=True), source="hub")
    await rig.advance(2 * SECOND)
    assert rig.outcomes() == ["skipped", "succeeded"]


async def test_nothing_starts_while_claims_cannot_be_stored(rig, monkeypatch):
    async def fail():
        raise StoreError("The disk is full.")

    await rig.give(EACH_SECOND)
    with monkeypatch.context() as patch:
        patch.setattr(rig.agent.store, "commit", fail)
        await rig.advance(10 * SECOND)
        assert "The disk is full." in rig.scheduler.problems["plant/pulse"]
        asked = rig.scheduler.run_now(EACH_SECOND, "manual")
        rig.clock.advance(SECOND)
        assert not await asked.claimed
    rig.clock.advance(SECOND)
    assert (await asked.ended).outcome == "not-started"
    await rig.settle()
    missed, ran = (record for record in rig.records() if record.trigger == "every")
    assert (missed.ticks, ran.scheduled_at) == (11, START + 12 * SECOND)
    assert "could not store a claim" in missed.message
    assert rig.scheduler.problems == {}


async def test_the_forecast_is_what_the_agent_then_does(rig):
    jobs = [
        job("plant/jitter", every=MINUTE, jitter=50 * SECOND),
        job("plant/zone", cron="31,33 17 * * *", timezone="Asia/Kolkata"),
        job("plant/timer", every=20 * SECOND, delay=50 * SECOND, repeat_count=2),
    ]
    foreseen = list(forecast([j.schedule for j in jobs], "line-1", START, START + 4 * MINUTE))
    await rig.give(*jobs)
    await rig.advance(4 * MINUTE)
    happened = [(r.started_at, r.scheduled_at, r.schedule) for r in rig.records()]
    assert sorted(happened) == sorted((s.time, s.tick, s.schedule.name) for s in foreseen)
    assert len(happened) == 8
    assert any(started != tick for started, tick, _ in happened)


@pytest.mark.parametrize("seed", range(4))
async def test_due_ticks_equal_ticks_in_records_under_any_history(tmp_path, seed):
    chance, stamps, period = random.Random(seed), tmp_path / "stamps", 10 * SECOND

    def any_job():
        return job(
            "plant/any",
            f"echo $SHIFTBELL_SCHEDULED_AT >> {stamps}",
            every=period,
            overlap=chance.choice(["skip", "queue", "replace", "allow"]),
            catch_up=chance.choice(["none", "latest", "all"]),
            catch_up_window=chance.choice([SECOND, 25 * SECOND]),
            paused_until=chance.choice([None, None, FOREVER, rig.clock.now() + 25 * SECOND]),
        )

    async with Rig(tmp_path / "agent") as rig:
        await rig.give(current := any_job(), source="hub")
        furthest = START
        for _ in range(30):
            match chance.choice(["edit", "step", "stop", "crash", "wait"]):
                case "edit":
                    await rig.give(current := any_job(), source="hub")
                case "step":
                    back_at_most = furthest - 4 * MINUTE - rig.clock.now()
                    await rig.step(max(back_at_most, chance.randint(-MINUTE, 3 * MINUTE)))
                case "stop" | "crash" as how:
                    await getattr(rig, how)()
                    rig.clock.advance(chance.randint(0, 2 * MINUTE))
                    await rig.start()
                    await rig.give(current, source="hub")
            to_a_claim = (-rig.clock.now() - 100) % period
            await rig.advance(chance.choice([to_a_claim, chance.randint(0, 2 * period)]))
            furthest = max(furthest, rig.clock.now())
        await rig.advance(furthest + period - rig.clock.now())
        await rig.give(source="hub")
        records, end = rig.records(), rig.clock.now()

    ticks = [r.scheduled_at + index * period for r in records for index in range(r.ticks)]
    assert sorted(ticks) == list(range(START + period, end + 1, period))
    succeeded = {format_time(r.scheduled_at) for r in records if r.outcome == "succeeded"}
    stamped = stamps.read_text().split() if stamps.exists() else []
    assert len(stamped) == len(set(stamped))
    assert succeeded <= set(stamped)


async def test_ticks_missed_in_a_takeover_say_so(rig):
    await rig.give(replace(EACH_SECOND, needs_permit=True), source="hub")
    await rig.advance(5 * SECOND)
    rig.scheduler.permit("plant/pulse", Permit(START + SECOND))
    await rig.settle()
    [missed] = [record for record in rig.records() if record.outcome == "missed"]
    assert missed.message.endswith(": the lead was passing to this agent.")
