import pytest

from shiftbell.api.timeline import Mark, Silence
from shiftbell.times import DAY, HOUR, MINUTE, to_datetime
from shiftbell_hub.links.admission import add_agent_event
from shiftbell_hub.observing import tick_counts
from shiftbell_hub.observing.timeline import telling_time
from shiftbell_hub.pages.timeline import SCALES, Axis
from tests.support.clock import START
from tests.support.outboxes import SCHEDULE, record

SINCE = START - 3 * HOUR
STEP = 10 * MINUTE


def tick(minute, outcome="succeeded", **changes):
    time = SINCE + minute * MINUTE
    return record(minute, outcome=outcome, **{"scheduled_at": time, "ended_at": time} | changes)


def mark(start, end, kind, ticks):
    return Mark(start * MINUTE, end * MINUTE, kind, ticks)


@pytest.fixture
async def morning(past):
    with past.earlier(DAY):
        await past.deploy(cron="* * * * *")
    await past.agent("line-1")
    await past.holds("line-1")
    missed = {"ticks": 71, "last_tick": SINCE + 100 * MINUTE, "ended_at": SINCE + 130 * MINUTE}
    await past.records(
        tick(-1), tick(0), tick(9), tick(12), tick(15, "timed-out"), tick(21, "skipped")
    )
    await past.records(tick(30, "missed", **missed), tick(179), tick(180))


async def lanes_of(client, **more):
    return await client.timeline("devtest", to_datetime(SINCE), STEP, 18, **more)


async def test_ticks_are_counted_by_step_and_a_stretch_spans_its_ticks(client, morning):
    lanes = await lanes_of(client)
    assert lanes.schedules[0].marks == [
        mark(0, 10, "succeeded", 2),
        mark(10, 20, "failed", 1),
        mark(10, 20, "succeeded", 1),
        mark(20, 30, "skipped", 1),
        mark(30, 110, "missed", 71),
        mark(170, 180, "succeeded", 1),
    ]
    assert lanes.agents[0].marks == lanes.schedules[0].marks


async def test_a_busy_schedule_is_added_up_from_rollups(client, morning, past, monkeypatch):
    monkeypatch.setattr(tick_counts, "MOST_RECORDS_READ", 3)
    await past.records(tick(5, schedule="plant/quiet", run_id="quiet"))
    lanes = await lanes_of(client)
    busy, quiet = lanes.schedules
    assert (busy.step, quiet.step, lanes.by_agent) == (HOUR, STEP, False)
    assert busy.marks == [
        mark(0, 60, "failed", 1),
        mark(0, 60, "skipped", 1),
        mark(0, 60, "succeeded", 3),
        mark(30, 110, "missed", 71),
        mark(120, 180, "succeeded", 1),
    ]


def test_neighbouring_marks_of_one_kind_are_drawn_as_one():
    failures = [mark(0, 5, "failed", 1), mark(5, 10, "failed", 2), mark(15, 20, "failed", 1)]
    others = [mark(10, 15, "missed", 1), mark(20, 25, "succeeded", 1)]
    drawn = Axis(SCALES["6h"], START).troubles(failures + others)
    assert drawn == [others[0], mark(0, 10, "failed", 3), failures[2]]


async def test_a_silence_is_open_until_the_agent_returns(client, morning, past, hub):
    left = START - HOUR
    await past.agent("line-1", connected=False, last_contact=left)
    await past.agent("line-2")
    lanes = await lanes_of(client, agent="line-1")
    assert [lane.silences for lane in lanes.agents] == [[Silence(to_datetime(left), None)]]
    assert lanes.schedules[0].unreported_since == to_datetime(left)

    await past.agent("line-1")
    await hub.db.write(add_agent_event, "devtest", "line-1", "connected", "Back.", away_since=left)
    lanes = await lanes_of(client, query="CHECK")
    assert [lane.silences for lane in lanes.agents] == [
        [Silence(to_datetime(left), to_datetime(START))]
    ]
    assert lanes.schedules[0].unreported_since is None


async def test_pointing_means_the_worst_tick_there_or_the_first_that_was_due(hub, morning):
    async def meant(start):
        cell = SINCE + start, SINCE + start + STEP
        return (await hub.db.read(telling_time, "devtest", SCHEDULE, *cell) - SINCE) / MINUTE

    assert await meant(10 * MINUTE) == 15
    assert await meant(50 * MINUTE) == 50
    assert await meant(140 * MINUTE + 1) == 141
