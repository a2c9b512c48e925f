"""The agent's store: durable, private, bounded, and able to outlive a full or damaged disk."""

import asyncio
import os
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from shiftbell.errors import ConflictError, InvalidError, NotFoundError
from shiftbell.records import Notice, Record
from shiftbell.times import MINUTE
from shiftbell_agent.store import SMALLEST_MAX_DISK, StoreError, StoreView, schema
from tests.support.clock import START
from tests.support.outboxes import chunk, fill, flushed, linked, noise, opened, record
from tests.support.waiting import eventually

FORMATS = Path(__file__).with_name("formats")


def runs(store):
    with StoreView(store.folder) as view:
        return [int(item.run_id[4:]) for _, item in view.records() if isinstance(item, Record)]


def chunks(store):
    with StoreView(store.folder) as view:
        return [int(item.run_id[4:]) for _, item in view.chunks()]


def notices(store):
    with StoreView(store.folder) as view:
        return [item.message for _, item in view.records() if isinstance(item, Notice)]


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


async def flood(store, numbers):
    for n in numbers:
        await store.room()
        store.add(chunk(n, noise(200, seed=n)))
        store.add(record(n))
    await store.commit()


async def limit_pages(store, extra):
    """SQLite then fails as it does on a full disk."""

    def limit(db):
        (pages,) = db.execute("PRAGMA page_count").fetchone()
        db.execute(f"PRAGMA max_page_count = {pages + extra}")

    await store.run(limit)


async def test_state_and_identity_survive_a_restart_in_files_that_only_the_agent_can_read(tmp_path):
    async with opened(tmp_path / "a") as store:
        store.put("claim", "kept", b"1")
        store.put("claim", "removed", b"2")
        await store.commit()
        store.put("claim", "removed", None)
        await store.commit()
        assert await store.run(lambda db: db.execute("PRAGMA synchronous").fetchone()) == (2,)
        for path in (store.folder, *store.folder.iterdir()):
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
    async with opened(tmp_path / "a") as again, opened(tmp_path / "b") as other:
        assert await again.load("claim") == {"kept": b"1"}
        assert store.identity == again.identity != other.identity


async def test_commits_that_wait_together_share_one_transaction(store):
    statements = []
    await store.run(lambda db: db.set_trace_callback(statements.append))

    async def claim(n):
        store.put("claim", str(n), b"")
        await store.commit()

    await asyncio.gather(*map(claim, range(200)))
    await store.commit()
    assert statements.count("COMMIT") == 1
    assert len(await store.load("claim")) == 200


async def test_a_second_agent_on_the_folder_is_refused_and_told_of_the_first(store):
    with pytest.raises(ConflictError, match=f"process {os.getpid()}"):
        async with opened(store.folder):
            pass


async def test_unusable_settings_get_a_clear_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="--state-dir"):
        async with opened(tmp_path / "file"):
            pass
    with pytest.raises(InvalidError, match="at least 1MiB"):
        async with opened(tmp_path / "agent", max_disk=1000):
            pass
    with pytest.raises(NotFoundError, match="--state-dir"):
        StoreView(tmp_path)


async def test_the_view_filters_and_pages_both_ways_while_the_agent_writes(store):
    await fill(store, range(2100))
    store.add(record(2100, schedule="other/one"))
    await store.commit()
    with StoreView(store.folder) as view:
        assert view.agent_is_running
        assert [seq for seq, _ in view.records(newest_first=True)] == list(range(2101, 0, -1))
        assert [seq for seq, _ in view.records(schedule="other/one")] == [2101]
        assert [seq for seq, _ in view.records(since=START + 2099_000)] == [2100, 2101]
        await fill(store, [2101])
        assert list(view.records(after=2101)) == [(2102, record(2101))]
        await store.close()
        assert not view.agent_is_running


async def test_over_budget_confirmed_history_goes_before_anything_unsent(tmp_path):
    async with opened(tmp_path / "agent", SMALLEST_MAX_DISK) as store:
        await flood(store, range(50))
        store.confirm("records", 50)
        store.confirm("logs", 50)
        await flood(store, range(50, 100))
        assert chunks(store)[0] > 0
        assert chunks(store)[-50:] == list(range(50, 100))
        assert runs(store) == list(range(100))
        assert notices(store) == []


async def test_over_budget_old_output_goes_but_never_a_record_and_the_gap_is_reported(tmp_path):
    async with opened(tmp_path / "agent", SMALLEST_MAX_DISK) as store:
        for start in range(0, 300, 20):
            await flood(store, range(start, start + 20))
            assert size_of(store.folder) <= SMALLEST_MAX_DISK + 32 * 1024  # SQLite's shared memory
    kept = chunks(store)
    assert runs(store) == list(range(300))
    assert kept == list(range(kept[0], 300))
    first, rest = notices(store)  # one at once, and one for all that followed
    reported = sum(int(text.split()[4].replace(",", "")) for text in (first, rest))
    assert reported == 200 * kept[0] > 0


async def test_when_records_alone_fill_the_budget_the_oldest_go_and_that_is_reported(tmp_path):
    async with opened(tmp_path / "agent", SMALLEST_MAX_DISK) as store:
        for n in range(1200):
            store.add(record(n, message="x" * 900))
            if n % 20 == 19:
                await store.commit()
    kept = runs(store)
    assert kept == list(range(kept[0], 1200))
    assert sum(int(text.split()[4]) for text in notices(store)) == kept[0] > 0


async def test_on_a_full_disk_output_makes_room_for_records_until_the_disk_clears(store, clock):
    await flood(store, range(20))
    await limit_pages(store, extra=0)
    await fill(store, range(20, 400))
    assert store.disk_is_full
    assert not (store.folder / "reserve").exists()
    assert runs(store) == list(range(400))
    assert "The disk is full" in notices(store)[0]
    assert "lines of output" in notices(store)[1]

    await limit_pages(store, extra=10**6)
    clock.advance(MINUTE)
    await flood(store, [400])
    assert not store.disk_is_full
    assert (store.folder / "reserve").exists()
    assert (notices(store)[-1], chunks(store)[-1]) == ("The disk has room again.", 400)


async def test_an_agent_that_starts_on_a_full_disk_keeps_to_the_file_it_has(tmp_path, monkeypatch):
    async with opened(tmp_path) as store:
        await flood(store, range(100))
    size = (tmp_path / "agent.db").stat().st_size
    (tmp_path / "reserve").unlink()
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_bavail=0, f_frsize=4096))
    async with opened(tmp_path) as store:
        for n in range(100, 200):
            await flood(store, [n])
    assert runs(store) == list(range(200))
    assert chunks(store)[-1] == 199
    assert (tmp_path / "agent.db").stat().st_size <= size


@pytest.mark.parametrize("database", [None])
async def test_a_commit_that_fails_keeps_its_records_and_shows_on_the_hub(
    store, hub, token, client, stored
):
    async def problem():
        (agent,) = await client.list_agents()
        return agent.problem or ""

    async def has(text):
        return text in await problem()

    async with linked(store, hub.url, token) as uplink:
        await flushed(uplink)
        await store.commit()
        await limit_pages(store, extra=0)
        store.put("claim", "a", b"")
        with pytest.raises(StoreError, match="full"):
            await fill(store, range(100))
        await eventually(lambda: has("cannot commit claims"))
        assert await store.load("claim") == {}

        await limit_pages(store, extra=10**6)
        await fill(store, [100])
        await flushed(uplink)
        assert await store.load("claim") == {"a": b""}
        assert await stored.runs() == list(range(101))


def overwrite_page_with(path, text):
    content = bytearray(path.read_bytes())
    start = content.rindex(text) // schema.PAGE_SIZE * schema.PAGE_SIZE
    content[start : start + schema.PAGE_SIZE] = b"\xee" * schema.PAGE_SIZE
    path.write_bytes(content)


@pytest.mark.parametrize("database", [None])
@pytest.mark.parametrize("damaged_run", [0, 500, 999])
async def test_a_damaged_page_costs_only_its_own_records(tmp_path, hub, token, stored, damaged_run):
    async with opened(tmp_path / "agent") as first:
        first.put("claim", "a", b"1")
        await fill(first, range(1000))
    overwrite_page_with(first.folder / "agent.db", b"run-%d\xab" % damaged_run)

    async with opened(first.folder) as store, linked(store, hub.url, token) as uplink:
        await fill(store, [1000])
        await flushed(uplink)
        assert await store.load("claim") == {"a": b"1"}
        assert store.identity == first.identity
    arrived = await stored.runs()
    lost = sorted(set(range(1001)) - set(arrived))
    assert arrived == sorted(set(arrived))
    assert damaged_run in lost
    assert lost[-1] - lost[0] < schema.PAGE_SIZE / 80
    assert len(await stored.events("was damaged")) == 1
    assert (store.folder / "agent.damaged").exists()


async def test_a_file_that_is_no_database_is_set_aside_and_the_agent_goes_on(tmp_path):
    (tmp_path / "agent.db").write_bytes(b"garbage" * 1000)
    async with opened(tmp_path) as store:
        told = []
        store.on_notice(told.append)
        await fill(store, [0])
    assert [notice.kind for notice in told] == ["damaged"]
    assert runs(store) == [0]
    assert (tmp_path / "agent.damaged").read_bytes() == b"garbage" * 1000


def restore_format(number, folder):
    folder.mkdir()
    shutil.copy(FORMATS / f"{number}.db", folder / "agent.db")


@pytest.mark.parametrize("database", [None])
@pytest.mark.parametrize("number", range(1, len(schema.MIGRATIONS) + 1))
async def test_unsent_records_in_a_store_of_each_format_reach_the_hub(
    tmp_path, hub, token, stored, number
):
    restore_format(number, tmp_path / "agent")
    async with opened(tmp_path / "agent") as store, linked(store, hub.url, token) as uplink:
        await fill(store, [3], with_lines=True)
        await flushed(uplink)
    assert await stored.runs() == [0, 1, 2, 3]
    assert await stored.lines() == [f"line of run {n}" for n in range(4)]


async def test_a_migration_applies_whole_or_not_at_all_and_a_newer_format_is_refused(
    tmp_path, monkeypatch
):
    folder, released = tmp_path / "agent", schema.MIGRATIONS
    restore_format(1, folder)
    monkeypatch.setattr(schema, "MIGRATIONS", [*released, ("DELETE FROM records", "nonsense")])
    with pytest.raises(StoreError):
        async with opened(folder):
            pass
    monkeypatch.setattr(schema, "MIGRATIONS", [*released, ("CREATE TABLE later (a)",)])
    async with opened(folder) as store:
        assert runs(store) == [0, 1, 2]
    with closing(sqlite3.connect(folder / "agent.db")) as db:
        assert db.execute("SELECT * FROM later").fetchall() == []

    monkeypatch.undo()
    with pytest.raises(StoreError, match="from a newer Shiftbell"):
        async with opened(folder):
            pass
    with pytest.raises(StoreError, match="from a newer Shiftbell"):
        StoreView(folder)
