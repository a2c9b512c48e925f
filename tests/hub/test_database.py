import asyncio

import aiohttp
import asyncpg
import pytest
from sqlalchemy import select
from yarl import URL

from shiftbell.errors import ConflictError, InvalidError, UnavailableError
from shiftbell_hub import presence
from shiftbell_hub.hub import HubOptions
from shiftbell_hub.server import serving
from shiftbell_hub.store.bus import RESYNC
from shiftbell_hub.store.settings import get_setting, put_setting
from shiftbell_hub.tables.access import settings
from tests.support.clock import ManualClock
from tests.support.hubs import another_hub
from tests.support.ports import reserved_port
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

on_postgresql = pytest.mark.parametrize("database", ["postgresql"], indirect=True)


def count_up(tx):
    put_setting(tx, "count", str(int(get_setting(tx, "count") or 0) + 1))


async def test_a_failed_write_spares_those_that_share_its_commit(hub):
    def write(tx, number):
        put_setting(tx, f"n{number}", "")
        tx.notify(f"n{number}")
        if number == 2:
            raise ConflictError("no")

    heard = []
    hub.bus.on("n", heard.append)
    writes = [hub.db.write(write, number) for number in range(4)]
    results = await asyncio.gather(*writes, return_exceptions=True)
    assert [type(result) for result in results] == [type(None)] * 2 + [ConflictError, type(None)]
    query = select(settings.c.name).where(settings.c.name.like("n_"))
    stored = await hub.db.read(lambda tx: sorted(tx.execute(query).scalars()))
    assert stored == sorted(heard) == ["n0", "n1", "n3"]


async def test_a_write_outlives_its_cancelled_caller(hub):
    writing = asyncio.create_task(hub.db.write(count_up))
    await asyncio.sleep(0)
    writing.cancel()
    await hub.db.write(count_up)
    assert await hub.db.read(get_setting, "count") == "2"


async def test_a_second_hub_on_one_folder_is_refused(hub):
    with pytest.raises(ConflictError, match="A hub is running"):
        async with serving(hub.options):
            pass


async def test_a_database_that_is_away_is_named_without_its_password(tmp_path):
    url = f"postgresql://hub:hunter2@127.0.0.1:{reserved_port()}/hub"
    with pytest.raises(UnavailableError, match="cannot be reached") as refusal:
        async with serving(HubOptions(state_dir=tmp_path, port=0, database=url)):
            pass
    assert "hunter2" not in str(refusal.value)


async def test_a_database_url_that_cannot_be_read_is_not_quoted(tmp_path):
    url = f"postgresql://127.0.0.1:hunter2/x@127.0.0.1:{reserved_port()}/hub"
    with pytest.raises(InvalidError, match="percent-encoded") as refusal:
        async with serving(HubOptions(state_dir=tmp_path, port=0, database=url)):
            pass
    assert "hunter2" not in str(refusal.value)


async def test_a_hub_started_on_the_wrong_store_does_not_begin_afresh(tmp_path, postgres_url):
    for first, second in [(None, postgres_url), (postgres_url, None)]:
        folder = tmp_path / ("shared" if first else "alone")
        async with serving(HubOptions(state_dir=folder, port=0, database=first)):
            token = (folder / "admin.token").read_text()
        with pytest.raises(ConflictError, match="This store is empty"):
            async with serving(HubOptions(state_dir=folder, port=0, database=second)):
                pass
        assert (folder / "admin.token").read_text() == token


async def test_a_hub_is_unhealthy_while_its_database_is_away(tmp_path, postgres_url, clock):
    address = URL(postgres_url)
    async with Proxy(address.port) as link:
        options = HubOptions(state_dir=tmp_path, port=0, database=str(address.with_port(link.port)))
        async with serving(options, clock) as hub:

            async def answers(status):
                async with aiohttp.request("GET", f"{hub.url}/healthz") as response:
                    return response.status == status

            assert await answers(200)
            link.cut()
            await eventually(lambda: answers(503))
            link.heal()
            await eventually(lambda: answers(200))


@on_postgresql
async def test_hubs_take_turns_to_write_and_hear_each_other(hub):
    async with another_hub(hub) as other:
        await asyncio.gather(*(each.db.write(count_up) for each in [hub, other] * 25))
        assert await other.db.read(get_setting, "count") == "50"
        with other.bus.watch("bell") as changes:
            await hub.db.write(lambda tx: tx.notify("bell"))
            await changes.wait()


@on_postgresql
async def test_a_hub_without_the_key_is_refused(hub, tmp_path):
    options = HubOptions(state_dir=tmp_path / "other", port=0, database=hub.options.database)
    with pytest.raises(ConflictError, match=r"Copy hub\.key"):
        async with serving(options):
            pass


@on_postgresql
async def test_a_frozen_hub_is_taken_for_dead_and_rejoins_when_it_thaws(hub, clock):
    frozen = ManualClock()
    async with another_hub(hub, frozen) as other:
        resyncs = []
        other.bus.on(RESYNC, resyncs.append)

        async def pulse_until(moving, living):
            moving.advance(presence.PULSE)
            return await hub.db.read(presence.live_hubs) == living

        await eventually(lambda: pulse_until(clock, {hub.id}))
        await eventually(lambda: pulse_until(frozen, {hub.id, other.id}))
        await eventually(lambda: resyncs)


@on_postgresql
async def test_a_hub_catches_up_after_losing_its_notifications(hub, database):
    resyncs = []
    hub.bus.on(RESYNC, resyncs.append)
    connection = await asyncpg.connect(database)
    await connection.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
        " WHERE datname = current_database() AND (query LIKE 'LISTEN%' OR query = 'SELECT 1')"
    )
    await connection.close()
    await eventually(lambda: resyncs)
