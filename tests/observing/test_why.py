import pytest

from shiftbell.errors import InvalidError
from shiftbell.times import DAY, HOUR, MINUTE, SECOND, to_datetime
from shiftbell_hub.history import retention
from tests.observing.conftest import ENV
from tests.support.clock import START
from tests.support.outboxes import SCHEDULE, record
from tests.support.waiting import eventually

TWO = START - 10 * HOUR


def tick(at, **changes):
    times = {"scheduled_at": at, "started_at": at, "ended_at": at + 1500}
    return record(0, **{"run_id": f"run-{at}"} | times | changes)


@pytest.fixture
async def why(client, past):
    """An hourly schedule that was deployed a day ago, to an agent that is in touch."""
    with past.earlier(DAY):
        await past.deploy()
    await past.agent("line-1")
    await past.holds("line-1")

    async def ask(at, **more):
        [explanation] = await client.why(SCHEDULE, to_datetime(at), **more)
        return explanation.verdict, explanation.answer

    return ask


async def test_a_tick_with_a_record_is_told_from_it(why, past):
    missed = {"outcome": "missed", "started_at": None, "message": "The agent was not running."}
    await past.records(
        tick(TWO, run_id="r1", outcome="failed", attempts=2, message="It exited with 3: full"),
        tick(TWO + HOUR, ticks=3, last_tick=TWO + 3 * HOUR, **missed),
    )
    assert await why(TWO) == (
        "ran",
        "The tick at 2027-01-04T02:00:00Z ran on line-1 and failed after 1s500ms and 2 attempts, "
        "as run r1. It exited with 3: full.",
    )
    assert await why(TWO + 2 * HOUR) == (
        "did-not-run",
        "The tick at 2027-01-04T04:00:00Z was missed on line-1, one of 3 ticks from "
        "2027-01-04T03:00:00Z to 2027-01-04T05:00:00Z. The agent was not running.",
    )
    verdict, answer = await why(TWO + 150 * MINUTE)
    assert verdict == "not-due"
    assert answer.startswith("Nothing was due at 2027-01-04T04:30:00Z.")
    assert "04:00:00Z was missed" in answer and "was at 2027-01-04T05:00:00Z" in answer


async def test_a_record_that_the_budget_removed_is_not_called_missing(why, hub, client, past):
    await past.records(tick(TWO), *map(record, range(-5000, 0)))
    await client.set_environment(ENV, runs_bytes=2**20)
    await retention.enforce(hub)
    assert (await why(TWO))[0] == "forgotten"


class TestWithNoRecord:
    @pytest.fixture
    def database(self):
        return None

    async def test_it_says_how_the_schedule_stood_at_that_time(self, why, client, past):
        with past.earlier(8 * HOUR + MINUTE):
            await client.pause(SCHEDULE, ENV, HOUR)
        with past.earlier(5 * HOUR + MINUTE):
            await past.deploy(cron="{{close-cron}}")
        with past.earlier(3 * HOUR + MINUTE):
            await client.undeploy(SCHEDULE, ENV)
        with past.earlier(MINUTE):
            await past.deploy()
        for at, verdict, words in [
            (START - 2 * DAY, "not-deployed", "it was not deployed in devtest then"),
            (START - 8 * HOUR, "did-not-run", "the schedule was paused"),
            (START - 7 * HOUR, "unknown", "line-1 made no record of it"),
            (START - 4 * HOUR, "did-not-run", "close-cron"),
            (START - 2 * HOUR, "not-deployed", "had undeployed it at 2027-01-04T08:59:00Z"),
            (START, "waiting", "has no record yet"),
            (START + HOUR, "not-yet", "still to come"),
        ]:
            found, answer = await why(at)
            assert found == verdict and words in answer, answer

    async def test_it_says_which_agent_has_not_reported(self, why, past):
        await past.agent("line-1", backlog=1200)
        assert await why(TWO) == (
            "not-reported",
            "The tick at 2027-01-04T02:00:00Z was due, and has no record yet. "
            "line-1 is still sending its backlog of 1,200 records.",
        )
        await past.agent("line-1", connected=False, last_contact=TWO - SECOND)
        assert "out of touch since 2027-01-04T01:59:59Z" in (await why(TWO))[1]
        await past.running("line-1", "run-long", TWO - HOUR)
        verdict, answer = await why(TWO - HOUR)
        assert verdict == "running" and "when line-1 was last in touch" in answer

    async def test_many_agents_are_counted_and_one_can_be_asked_about(self, why, past):
        for n in range(2, 8):
            outcome = "timed-out" if n == 3 else "succeeded"
            await past.records(tick(TWO, run_id=f"r{n}", outcome=outcome), agent=f"line-{n}")
        await past.agent("line-1", connected=False, last_contact=TWO)
        _, answer = await why(TWO)
        assert "records from 6 agents: 5 succeeded and 1 timed-out" in answer
        assert "on line-3 and timed out" in answer and "no report yet from line-1" in answer
        assert (await why(TWO, agent="line-2"))[0] == "ran"
        assert (await why(TWO, agent="line-1"))[0] == "not-reported"

    async def test_times_at_the_ends_of_the_calendar_get_an_answer_or_a_refusal(self, why):
        assert (await why(0))[0] == "not-deployed"
        assert (await why(221_876_927_999_000))[0] == "not-due"
        for at in (-1, 253_402_300_799_000):
            with pytest.raises(InvalidError, match="1970 to 9000"):
                await why(at)

    async def test_a_queued_tick_with_no_worker_is_waiting_here_and_in_status(
        self, client, past, clock
    ):
        await past.agent("line-1", connected=False)
        await past.deploy(every=MINUTE, cron=None, dispatch="queue", singleton=True)

        def queued():
            clock.advance(MINUTE)
            return client.list_queue()

        first, *_ = await eventually(queued)
        [explanation] = await client.why(SCHEDULE, first.scheduled_at)
        assert explanation.verdict == "waiting" and first.run_id in explanation.answer
        [row] = (await client.status()).schedules
        assert row.state == "waiting" and "waiting in the queue" in row.concerns[0].message
