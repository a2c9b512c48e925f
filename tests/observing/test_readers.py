from contextlib import aclosing

import pytest
from sqlalchemy import update
from yarl import URL

from shiftbell.errors import InvalidError, NotFoundError
from shiftbell.times import to_datetime
from shiftbell_hub.history import readers, retention
from shiftbell_hub.history.usage import RECORD_OVERHEAD
from shiftbell_hub.tables.history import usage
from shiftbell_hubclient import HubClient, observing
from tests.observing.conftest import ENV, collected, output
from tests.support.clock import START
from tests.support.outboxes import SCHEDULE, noise, record
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

READER = ("erp", SCHEDULE, ENV)
RECORD_SIZE = RECORD_OVERHEAD + len(record(0).message)


async def unread(client):
    return [int(e.record.run_id[4:]) for e in (await client.read_records(*READER)).entries]


async def test_a_reader_skips_and_rewinds(client, past):
    await past.records(*map(record, range(6)), record(9, schedule="plant/other"))
    assert await unread(client) == await unread(client) == [0, 1, 2, 3, 4, 5]
    assert (await client.skip_reader(*READER, count=2)).lag == 4
    assert (await client.skip_reader(*READER)).lag == 0
    await client.rewind_reader(*READER, count=1)
    assert await unread(client) == [5]
    await client.rewind_reader(*READER, since=to_datetime(START + 3000))
    assert await unread(client) == [3, 4, 5]
    await client.rewind_reader(*READER)
    assert [(r.name, r.lag) for r in await client.list_readers()] == [("erp", 6)]
    assert "rewound the reader erp" in (await collected(client.events(last=1)))[0].message

    await client.remove_reader(*READER)
    with pytest.raises(NotFoundError, match="no reader named erp"):
        await client.rewind_reader(*READER)


async def test_a_skip_wins_over_an_acknowledgement_of_what_was_read_before(client, past):
    await past.records(*map(record, range(4)))
    batch = await client.read_records(*READER, limit=1)
    await client.skip_reader(*READER, count=3)
    assert not await client.acknowledge(*READER, batch.position, batch.entries[0].seq)
    assert await unread(client) == [3]
    with pytest.raises(InvalidError, match="cannot have read"):
        await client.acknowledge(*READER, 0, 10**9)


async def test_following_repeats_what_was_not_acknowledged_and_outlasts_an_outage(
    hub, admin_token, client, past, monkeypatch
):
    monkeypatch.setattr(observing, "RETRY_SECONDS", 0.01)
    await past.records(record(10), record(11))
    async with aclosing(client.follow_reader(*READER)) as deliveries:
        await (await anext(deliveries)).acknowledge()
        assert (await anext(deliveries)).record.run_id == "run-11"

    async with (
        Proxy(URL(hub.url).port) as proxy,
        HubClient(proxy.url, admin_token) as far,
        aclosing(far.follow_reader(*READER)) as deliveries,
    ):
        again = await anext(deliveries)
        assert again.record.run_id == "run-11"
        proxy.cut()
        await past.records(record(1), agent="line-2")  # older, from an agent that was offline
        proxy.heal()
        await again.acknowledge()
        assert (await anext(deliveries)).record.run_id == "run-1"


async def test_a_schedule_has_a_bounded_number_of_readers(client, past, monkeypatch):
    monkeypatch.setattr(readers, "MOST_READERS", 1)
    await past.records(record(0))
    await client.read_records(*READER)
    with pytest.raises(InvalidError, match="reader remove"):
        await client.read_records("second", SCHEDULE, ENV)
    with pytest.raises(NotFoundError, match="no schedule"):
        await client.read_records("erp", "plant/nothing", ENV)


async def test_the_oldest_records_go_first_and_a_reader_is_told_how_many_it_lost(hub, client, past):
    await past.records(*map(record, range(5000)))
    await past.records(record(0), env="production")
    await client.skip_reader(*READER, count=100)
    await client.set_environment(ENV, runs_bytes=400 * RECORD_SIZE)
    await retention.enforce(hub)

    assert await unread(client) == list(range(4600, 5000))
    assert len(await collected(client.events(env="production", family="schedule"))) == 1
    assert (await client.metrics(SCHEDULE, ENV))[0].runs == 5000
    async with aclosing(client.follow_reader(*READER)) as deliveries:
        first, second = await anext(deliveries), await anext(deliveries)
        assert (first.lost, second.lost) == (4500, 0)
        await second.acknowledge()
    assert [(r.lost, r.lag) for r in await client.list_readers()] == [(0, 398)]


async def test_logs_never_push_out_records(client, past, clock):
    await client.set_environment(ENV, logs_bytes=2**20)
    await past.records(*map(record, range(30)))
    text = "\n".join(noise(1000)) + "\n"
    await past.chunks(*(output(f"run-{n}", START + n, text) for n in range(30)))

    async def trimmed():
        clock.advance(retention.CHECK_EVERY)
        return (await client.get_run("run-0")).lines == 0

    await eventually(trimmed)
    assert (await client.get_run("run-29")).lines == 1000
    assert len(await unread(client)) == 30


async def test_other_events_have_a_limit_that_runs_do_not_count_toward(hub, client, past):
    await past.event("agent", "First.")
    await past.event("agent", "Second.", env="production")
    await past.event("agent", "Third.", env="production")
    nearly_full = update(usage).where(usage.c.env == "production")
    await hub.db.write(lambda tx: tx.execute(nearly_full.values(events=retention.MOST_EVENTS + 1)))
    await past.records(*map(record, range(500)))
    await client.set_environment(ENV, runs_bytes=400 * RECORD_SIZE)
    await retention.enforce(hub)
    left = await collected(client.events(family="agent"))
    assert [event.message for event in left] == ["First.", "Third."]
