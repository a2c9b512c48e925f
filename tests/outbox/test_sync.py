"""Every record reaches the hub once and in order, whatever happens on the way."""

import asyncio
import gc
import random
import shutil
import time
import weakref
from pathlib import Path
from typing import get_args

import msgspec
import pytest
from sqlalchemy import delete, select, update

from shiftbell.records import Notice, Outcome, Piece, Withdrawal, pack
from shiftbell.wire.session import LATEST_TIME, MAX_CHUNK_BYTES, Marks, Receipt
from shiftbell_agent import batches, lag, sync
from shiftbell_agent.link import Link
from shiftbell_agent.store import SMALLEST_MAX_DISK, StoreView, outbox
from shiftbell_hub.history import adding as hub_history
from shiftbell_hub.links.agents import agent_named
from shiftbell_hub.links.gateway import Gateway
from shiftbell_hub.links.ingest import Ingest
from shiftbell_hub.tables import history
from shiftbell_hub.tables.agents import agents
from tests.support.clock import START
from tests.support.outboxes import chunk, fill, flushed, linked, noise, opened, record
from tests.support.waiting import eventually

sqlite_only = pytest.mark.parametrize("database", [None])


async def until_equal(read, expected):
    async def has_as_many():
        return len(await read()) >= len(expected)

    await eventually(has_as_many)
    assert await read() == expected


async def test_a_backlog_arrives_oldest_first_and_live_records_follow(hub, token, store, stored):
    await fill(store, range(1500), with_lines=True)
    async with linked(store, hub.url, token) as uplink:
        await flushed(uplink)
        await fill(store, [1500], with_lines=True)
        await until_equal(stored.runs, list(range(1501)))
        await until_equal(stored.lines, [f"line of run {n}" for n in range(1501)])
        await flushed(uplink)
    await store.commit()
    with StoreView(store.folder) as view:
        assert (view.backlog, view.contact.env) == (0, "devtest")
        assert len(list(view.records())) == 1501, "confirmed history stays while there is room"
    assert (await hub.db.read(agent_named, "devtest", "line-1")).backlog == 0


async def test_a_batch_whose_answer_was_lost_is_stored_once(proxy, token, store, stored):
    async with linked(store, proxy.url, token) as uplink:
        await flushed(uplink)
        proxy.stall("down")
        await fill(store, range(3), with_lines=True)
        await until_equal(stored.runs, [0, 1, 2])
        assert uplink.sync.backlog == 3
        proxy.drop()
        proxy.heal()
        await fill(store, [3])
        await flushed(uplink)
    assert await stored.runs() == [0, 1, 2, 3]
    assert len(await stored.lines()) == 3


async def test_a_batch_sent_twice_is_stored_once(hub, token, store, stored):
    async with linked(store, hub.url, token) as uplink:
        await flushed(uplink)
        sent, receipts, send = [], [], uplink.link.send
        uplink.link.send = lambda message: (sent.append(message), send(message))
        uplink.link.on(Receipt, receipts.append)
        await fill(store, range(3))
        await flushed(uplink)
        send(sent[-1])
        await eventually(lambda: len(receipts) == 2)
    assert receipts[0].marks == receipts[1].marks
    assert await stored.runs() == [0, 1, 2]


async def test_a_batch_that_the_hub_fails_to_store_leaves_no_trace_and_comes_again(
    hub, token, store, stored, monkeypatch
):
    failures = [RuntimeError("the disk hiccuped")]

    def fail_once(*_):
        if failures:
            raise failures.pop()

    monkeypatch.setattr(hub_history, "_records_hooks", [fail_once])
    await fill(store, range(3), with_lines=True)
    async with linked(store, hub.url, token) as uplink:
        await flushed(uplink)
    assert not failures
    assert await stored.runs() == [0, 1, 2]
    assert len(await stored.lines()) == 3


@sqlite_only
async def test_records_never_wait_behind_output(hub, token, store):
    for n in range(20):
        store.add(chunk(n, noise(1000, seed=n)))
    await fill(store, range(500))
    receipts = []
    async with linked(store, hub.url, token) as uplink:
        uplink.link.on(Receipt, lambda receipt: receipts.append(receipt.marks))
        await eventually(lambda: receipts and receipts[-1].logs.seq == 20)
    assert all(marks.records.seq == 500 for marks in receipts if marks.logs.seq)


@sqlite_only
async def test_a_chunk_too_big_to_cross_between_two_drops_arrives_in_slices(
    proxy, token, store, stored
):
    lines = noise(2000)
    store.add(chunk(0, lines))
    await store.commit()
    async with linked(store, proxy.url, token) as uplink:
        uplink.link.on(Receipt, lambda _: proxy.drop())
        await until_equal(stored.lines, lines)
    assert await stored.events("line-1 connected")


async def test_a_bad_item_is_set_aside_and_reported_and_the_rest_flow(hub, token, store, stored):
    bomb = pack([Piece(0, "stdout", b"y" * MAX_CHUNK_BYTES + b"\n")])
    for item in (
        record(0),
        record(1, outcome="exploded"),
        record(2, ended_at=2**62),
        record(3, schedule="a/\0"),
        Notice("clock", 0, "The clock stepped."),
        record(4, message="a NUL \0 is only text"),
        msgspec.structs.replace(chunk(5), data=bomb),
        msgspec.structs.replace(chunk(6), data=b"not zstd"),
        msgspec.structs.replace(chunk(7), lines=99),
        chunk(8),
    ):
        store.add(item)
    await store.commit()
    async with linked(store, hub.url, token) as uplink:
        await flushed(uplink)
    assert await stored.runs() == [0, 4]
    assert await stored.lines() == ["line of run 8"]
    assert await stored.events("The clock stepped.")
    assert len(await stored.events("set it aside")) == 6
    assert await stored.events("when decompressed")
    assert sum("set it aside" in line for line in uplink.said) == 6


async def test_no_record_that_passes_the_checks_can_block_the_outbox(hub, token, store, stored):
    source = random.Random(1)
    longest = "".join(chr(source.randrange(0x20000, 0x2A000)) for _ in range(512))
    times = [0, START, LATEST_TIME]
    extremes = {
        "schedule": ["", "plant/check", longest],
        "version": ["", longest],
        "outcome": get_args(Outcome.__value__),
        "message": ["", "\0"],
        "ended_at": times,
        "scheduled_at": [None, *times],
        "started_at": [None, *times],
        "last_tick": [None, *times],
        "exit_code": [None, -(2**31), 2**31 - 1],
        "attempts": [-1, 0, 2**31 - 1],
        "ticks": [0, 1, 2**48],
        "lines": [0, 2**48],
    }
    for n in range(300):
        store.add(record(n, **{name: source.choice(values) for name, values in extremes.items()}))
    store.add(Notice("clock", LATEST_TIME, "\0"))
    store.add(msgspec.structs.replace(chunk(0), run_id=longest, schedule=longest, first_line=2**48))
    await fill(store, [300])
    async with linked(store, hub.url, token) as uplink:
        await until_equal(stored.lines, ["line of run 0"])
        await flushed(uplink)
    assert (await stored.runs())[-1] == 300


@sqlite_only
@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda path: path.write_bytes(b"")], ids=["deleted", "emptied"]
)
async def test_an_agent_whose_key_file_is_lost_stays_itself_and_sends_nothing_twice(
    hub, token, tmp_path, stored, harm
):
    for n in range(2):
        async with opened(tmp_path / "agent") as store, linked(store, hub.url, token) as uplink:
            await fill(store, [n])
            await flushed(uplink)
        harm(store.folder / "identity.key")
    assert await stored.runs() == [0, 1]


async def restore(hub, marks, last_seq):
    """Put the hub's records and marks back to an earlier moment."""

    def go_back(tx):
        tx.execute(update(agents).values(marks=marks))
        tx.execute(delete(history.records).where(history.records.c.seq > last_seq))

    await hub.db.write(go_back)


@sqlite_only
async def test_after_a_restore_the_agent_sends_again_what_it_holds(hub, token, store, stored):
    await fill(store, range(3))
    async with linked(store, hub.url, token) as uplink:
        await flushed(uplink)
        marks = await hub.db.read(lambda tx: tx.scalar(select(agents.c.marks)))
        seqs = await hub.db.read(lambda tx: tx.execute(select(history.records.c.seq)).all())
        await fill(store, range(3, 6))
        await flushed(uplink)
    await restore(hub, marks, max(seqs)[0])
    async with linked(store, hub.url, token):
        await until_equal(stored.runs, list(range(6)))
    assert not await stored.events("has lost")


@sqlite_only
async def test_after_a_restore_the_agent_reports_what_it_no_longer_holds(
    hub, token, tmp_path, stored
):
    async with opened(tmp_path / "small", SMALLEST_MAX_DISK) as store:
        async with linked(store, hub.url, token) as uplink:
            for start in range(0, 1200, 100):
                for n in range(start, start + 100):
                    store.add(record(n, message="x" * 900))
                await store.commit()
                await flushed(uplink)
        await restore(hub, None, 0)
        async with linked(store, hub.url, token):
            await eventually(lambda: stored.events("The hub has lost records"))
    runs = await stored.runs()
    assert runs == sorted(set(runs))
    assert (runs[0] > 0, runs[-1]) == (True, 1199)


@sqlite_only
@pytest.mark.parametrize("runs_since", [1, 5])
async def test_records_made_after_a_disk_was_rolled_back_are_not_taken_for_sent(
    hub, token, tmp_path, stored, runs_since
):
    async with opened(tmp_path / "now") as store:
        await fill(store, [0])
        async with linked(store, hub.url, token) as uplink:
            await flushed(uplink)
    shutil.copytree(tmp_path / "now", tmp_path / "earlier")
    async with opened(tmp_path / "now") as store, linked(store, hub.url, token) as uplink:
        await fill(store, [1, 2, 3])
        await flushed(uplink)
    async with opened(tmp_path / "earlier") as store:
        await fill(store, range(4, 4 + runs_since))
        async with linked(store, hub.url, token):
            await until_equal(stored.runs, list(range(4 + runs_since)))
            await eventually(lambda: stored.events("rolled back"))


@sqlite_only
async def test_a_live_agent_does_not_queue_behind_backlogs(hub, token, store, tmp_path, stored):
    await fill(store, range(1, 2000))
    async with (
        opened(tmp_path / "live") as live,
        hub.part(Ingest)._backlogs,  # as if other backlogs took for ever
        linked(store, hub.url, token) as returning,
        linked(live, hub.url, token, "line-2") as uplink,
    ):
        await eventually(lambda: returning.link.connected)
        await fill(live, [0])
        await flushed(uplink)
        assert await stored.runs() == [0]
        assert (await hub.db.read(agent_named, "devtest", "line-1")).backlog == 1999


@sqlite_only
async def test_draining_never_waits_for_a_hub_that_is_away(proxy, token, store):
    proxy.cut()
    async with linked(store, proxy.url, token) as uplink:
        store.add(record(0))
        await asyncio.wait_for(uplink.drain(), 60)
    with StoreView(store.folder) as view:
        assert view.backlog == 1


async def test_a_batch_from_a_million_waiting_records_reads_only_its_own_page(store):
    def first_batch(db):
        db.execute(
            "WITH RECURSIVE n(seq) AS (SELECT 1 UNION ALL SELECT seq + 1 FROM n LIMIT 1000000)"
            " INSERT INTO records SELECT seq, NULL, 0, 1, x'90' FROM n"
        )
        db.set_progress_handler(lambda: steps.append(1), 1000)
        return batches.prepare(db, Marks(), 1000, outbox.count_after(db, "records", 0))

    steps = []
    load = await store.run(first_batch)
    assert (load.records, load.batch.backlog) == (1000, 999_000)
    assert len(steps) < 50, "thousands of SQLite's instructions"


@sqlite_only
async def test_an_agent_that_is_starved_of_cpu_does_not_blame_the_link(
    hub, token, store, monkeypatch
):
    starved, sizes, next_size = 0, [], batches.next_size
    for module in (sync, lag):
        monkeypatch.setattr(module, "monotonic", lambda: time.monotonic() + starved)

    def noted(size, *args, **kwargs):
        sizes.append(size)
        return next_size(size, *args, **kwargs)

    def send_and_freeze(link, message, send=Link.send):
        nonlocal starved
        send(link, message)
        starved += 10 * batches.SLOW

    monkeypatch.setattr(batches, "next_size", noted)
    monkeypatch.setattr(Link, "send", send_and_freeze)
    await fill(store, range(2000))
    async with linked(store, hub.url, token) as uplink:
        await flushed(uplink)
    # A real stall of the test's own hub may halve a batch now and then.
    assert min(sizes) >= batches.FIRST_BATCH // 4


@sqlite_only
async def test_a_withdrawal_that_cannot_be_read_is_set_aside(hub, token, store, stored):
    for name, cron, every in [("a/b", "never", None), ("a/b", None, 0), ("a\0b", None, 1)]:
        store.add(Notice("clock", START, "", Withdrawal(name, 0, START, cron, every, "UTC")))
    await fill(store, [0])
    async with linked(store, hub.url, token) as uplink:
        await flushed(uplink)
    assert await stored.runs() == [0]
    assert len(await stored.events("set it aside")) == 3


@sqlite_only
async def test_the_hub_keeps_nothing_of_links_that_have_closed(hub, proxy, token, store):
    gateway, seen = hub.part(Gateway), weakref.WeakSet()
    async with linked(store, proxy.url, token):
        for n in range(20):
            await fill(store, [n])
            await eventually(lambda: any(link not in seen for link in gateway.links.values()))
            seen.update(gateway.links.values())
            proxy.drop()

    def are_freed():
        gc.collect()
        return len(seen) <= 1  # a loop may still have the last one in hand

    await eventually(are_freed)
