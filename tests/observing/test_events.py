import asyncio
from contextlib import aclosing

from shiftbell.times import DAY, HOUR, to_datetime
from shiftbell_hubclient import HubClient
from tests.observing.conftest import ENV, collected
from tests.support.clock import START
from tests.support.outboxes import SCHEDULE, record


async def runs(client, **filters):
    return [e.run_id for e in await collected(client.events(family="schedule", **filters))]


async def test_a_record_is_an_event_with_the_documented_body(client, past):
    failure = {
        "outcome": "failed",
        "exit_code": 3,
        "message": "Disk\0full",
        "ended_at": START + 1250,
    }
    await past.records(record(0, **failure))
    [event] = await collected(client.events(family="schedule", with_body=True))
    assert (event.family, event.time) == ("schedule", to_datetime(START + 1250))
    assert event.body == {
        "run_id": "run-0",
        "schedule": SCHEDULE,
        "env": ENV,
        "agent": "line-1",
        "version": "0.1.0",
        "trigger": "cron",
        "scheduled_at": "2027-01-04T12:00:00Z",
        "started_at": "2027-01-04T12:00:00Z",
        "ended_at": "2027-01-04T12:00:01.250Z",
        "attempts": 1,
        "outcome": "failed",
        "exit_code": 3,
        "failed": True,
        "message": "Disk\ufffdfull",
    }


async def test_families_and_environments_share_one_order_across_pages(client, past):
    await past.records(*map(record, range(1500)))
    await past.event("agent", "Came.", agent="line-1")
    await past.records(*map(record, range(1500, 2200)), env="production")
    await past.event("deployment", "Deployed.", schedule=SCHEDULE)
    await past.records(record(2200, schedule="plant/other"), agent="line-2")

    everything = [e for e in await collected(client.events()) if e.family != "audit"]
    assert [e.run_id or e.message for e in everything] == [
        *(f"run-{n}" for n in range(1500)),
        "Came.",
        *(f"run-{n}" for n in range(1500, 2200)),
        "Deployed.",
        "run-2200",
    ]
    assert await collected(client.events(last=3)) == everything[-3:]
    assert (
        await collected(client.events(last=2, before=everything[1501].seq)) == everything[1499:1501]
    )
    assert await collected(client.events(after=everything[-3].seq)) == everything[-2:]
    assert await runs(client, agent="line-2") == await runs(client, schedule="plant/other")
    assert await runs(client, agent="line-2") == ["run-2200"]
    assert len(await runs(client, env="production")) == 700
    own = await collected(client.events(family="deployment", schedule=SCHEDULE))
    assert [event.message for event in own] == ["Deployed."]


async def test_since_goes_by_run_time_even_for_records_that_came_late(client, past):
    ages = [HOUR // 2, 3 * DAY, 30 * HOUR, 2 * HOUR, 500 * DAY]
    for n, age in enumerate(ages):
        await past.records(record(n, ended_at=START - age))
    for span in (0, HOUR, 2 * HOUR, DAY, 2 * DAY, 4 * DAY, 600 * DAY):
        expected = [f"run-{n}" for n, age in enumerate(ages) if age <= span]
        assert await runs(client, since=to_datetime(START - span)) == expected
    assert await runs(client, until=to_datetime(START - 2 * DAY)) == ["run-1", "run-4"]


async def test_following_gives_each_event_once(client, past):
    await past.records(record(0), record(1))
    async with aclosing(client.events(family="schedule", last=1, follow=True)) as events:
        assert (await anext(events)).run_id == "run-1"
        await asyncio.gather(*(past.records(record(n)) for n in range(2, 12)))
        assert [(await anext(events)).run_id for _ in range(10)] == (await runs(client))[2:]


async def test_a_token_for_one_environment_sees_only_that(hub, client, past):
    await past.records(record(0), env="production")
    await past.records(record(1))
    token = (await client.create_token("viewer", ENV)).token
    async with HubClient(hub.url, token) as viewer:
        assert await runs(viewer) == ["run-1"]
        assert [row.env for row in await viewer.metrics()] == [ENV]


async def test_an_unknown_record_gives_way_to_the_real_one(client, past):
    def unknown(n):
        return record(n, run_id=f"unknown-{n}", outcome="unknown", started_at=None)

    await past.records(record(0))
    await past.records(*map(unknown, range(5)))
    assert await runs(client) == ["run-0", *(f"unknown-{n}" for n in range(1, 5))]

    stretch = {"ticks": 2, "last_tick": START + 3000, "started_at": None}
    await past.records(record(1), record(2, outcome="missed", **stretch))
    assert await runs(client) == ["run-0", "unknown-4", "run-1", "run-2"]
    [metrics] = await client.metrics()
    assert metrics.outcomes == {"succeeded": 2, "missed": 2, "unknown": 1}

    await past.records(record(9, run_id="unknown-4", scheduled_at=None))
    assert "unknown" not in (await client.metrics())[0].outcomes


async def test_an_unknown_stretch_keeps_the_ticks_that_have_no_other_record(client, past):
    async def unknown():
        events = await collected(client.events(family="schedule", with_body=True))
        bodies = [event.body for event in events if event.outcome == "unknown"]
        return sorted((body["scheduled_at"][-3:-1], body.get("ticks", 1)) for body in bodies)

    await past.deploy(cron="* * * * * ?")
    await past.records(record(1))
    await past.records(record(0, outcome="unknown", ticks=10, last_tick=START + 9000), agent="")
    assert await unknown() == [("00", 1), ("02", 8)]

    await past.records(record(2), record(5), record(0, run_id="late"))
    assert await unknown() == [("03", 2), ("06", 4)]
    [metrics] = await client.metrics()
    assert metrics.outcomes == {"succeeded": 4, "unknown": 6}


async def test_metrics_count_exactly_from_a_time_and_count_a_failed_command(client, past):
    outcomes = ["succeeded", "failed", "timed-out", "succeeded", "cancelled"]
    made = [
        record(n, outcome=outcomes[n % 5], started_at=end - n % 30, ended_at=end)
        for n in range(600)
        for end in [START - n * 7 * 60_000]
    ]
    await past.records(*made[::2], record(-8, ended_at=START + 9000 * DAY))  # from a bad clock
    await past.records(*made[1::2], agent="line-2")
    await past.records(record(-9, outcome="skipped", started_at=None, ticks=4, last_tick=START))
    for since in (START - 600_000, START - DAY, START - 50 * HOUR - 1234):
        within = [each for each in made if each.ended_at >= since]
        durations = sorted(each.ended_at - each.started_at for each in within)
        [row] = await client.metrics(SCHEDULE, since=to_datetime(since))
        assert (row.since, row.runs) == (to_datetime(since), len(within))
        assert row.failures == sum(each.outcome in ("failed", "timed-out") for each in within)
        assert (row.p50_ms, row.max_ms) == (durations[(len(within) - 1) // 2], durations[-1])
        assert row.outcomes["skipped"] == 4


async def test_metrics_say_so_when_they_count_from_a_whole_hour(client, past):
    await past.records(*(record(n, ended_at=START - HOUR + n) for n in range(5001)))
    [row] = await client.metrics(since=to_datetime(START - HOUR + 100))
    assert (row.since, row.runs) == (to_datetime(START - HOUR), 5001)
