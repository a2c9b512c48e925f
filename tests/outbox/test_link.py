"""The link: who may open one, and what happens when it or the hub misbehaves."""

import asyncio
import shutil
from compression import zstd
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from shiftbell.errors import ConflictError, NotFoundError, UnavailableError
from shiftbell.times import HOUR, MINUTE
from shiftbell.wire.session import (
    MAX_BATCH_BYTES,
    Batch,
    Health,
    Hello,
    Marks,
    Ping,
    Pong,
    Refusal,
    RunInFlight,
    RunsInFlight,
    Welcome,
)
from shiftbell_agent import uplink as uplink_module
from shiftbell_agent.link import Pacing
from shiftbell_hub.links.agents import agent_named, runs_in
from shiftbell_hub.links.gateway import GREETED_AT_ONCE, Gateway
from shiftbell_hubclient.dialer import Dialer
from tests.support.clock import START, ManualClock
from tests.support.hubs import another_hub
from tests.support.outboxes import EAGER, fill, flushed, linked, opened
from tests.support.waiting import PATIENCE, eventually

sqlite_only = pytest.mark.parametrize("database", [None])


async def until_said(uplink, text):
    await eventually(lambda: any(text in line for line in uplink.said))


async def until_disconnected(hub, name="line-1"):
    async def is_away():
        return not (await hub.db.read(agent_named, "devtest", name)).connected

    await eventually(is_away)


async def next_of(channel, kind):
    while not isinstance(message := await channel.receive(PATIENCE), kind):
        pass
    return message


@asynccontextmanager
async def greeted(url, token, process="a", key=b"k" * 32):
    """A bare link, which answers nothing by itself."""
    async with Dialer(url, token) as dialer, dialer.dial(PATIENCE) as (channel, _):
        channel.send(Hello(1, 1, key, process, "line-1", "1.0", {}, (), Health(START)))
        yield channel, await channel.receive(PATIENCE)


@pytest.mark.parametrize("status", [200, 302, 401, 413, 503])
async def test_whatever_else_answers_confirms_nothing_and_is_told_once(store, status):
    paths = []

    async def portal(request):
        paths.append(request.path)
        return web.Response(status=status, text="Log in!", headers={"Location": "/login"})

    await fill(store, range(3))
    async with (
        RawTestServer(portal) as server,
        linked(store, str(server.make_url("")), "t") as uplink,
    ):
        await eventually(lambda: len(paths) >= 5)
    assert uplink.sync.backlog == 3
    assert "/login" not in paths
    (line,) = uplink.said
    assert f"answered {status}" in line


async def test_a_hub_that_never_answers_is_given_up_and_dialled_again(store):
    calls = []

    async def hang(request):
        calls.append(request)
        await asyncio.Future()

    await fill(store, range(3))
    pacing = replace(EAGER, answer_within=0.2)
    async with (
        RawTestServer(hang) as server,
        linked(store, str(server.make_url("")), "t", pacing=pacing) as uplink,
    ):
        await eventually(lambda: len(calls) >= 4)
    assert uplink.sync.backlog == 3
    assert 0 < len(uplink.said) == len(set(uplink.said))


def test_the_back_off_grows_and_is_jittered_also_at_its_cap():
    pacing = Pacing()
    late = {pacing.retry_delay(failures) for failures in range(10_000, 10_050)}
    assert pacing.retry_delay(0) <= pacing.first_retry
    assert len(late) > 1
    assert all(pacing.longest_retry / 2 <= delay <= pacing.longest_retry for delay in late)


@sqlite_only
async def test_a_revoked_token_cuts_the_link_and_nothing_is_dropped(hub, client, store, stored):
    made = await client.create_token("agent", "devtest")
    async with linked(store, hub.url, made.token) as uplink:
        await flushed(uplink)
        await client.revoke_token(made.id)
        await eventually(lambda: not uplink.link.connected)
        await fill(store, [0])
        await until_said(uplink, "does not accept this token")
    assert await stored.runs() == []
    fresh = await client.create_token("agent", "devtest")
    async with linked(store, hub.url, fresh.token) as uplink:
        await flushed(uplink)
    assert await stored.runs() == [0]


@sqlite_only
async def test_an_agent_behind_a_crowd_is_told_so_and_gets_in_later(hub, token, store, stored):
    gateway = hub.part(Gateway)
    gateway.turn_within = 0.01
    for _ in range(GREETED_AT_ONCE):
        await gateway._turns.acquire()  # as if other greetings took for ever
    await fill(store, [0])
    async with linked(store, hub.url, token) as uplink:
        await until_said(uplink, "others are ahead")
        gateway._turns.release()
        await flushed(uplink)
    assert await stored.runs() == [0]


@sqlite_only
async def test_only_an_agents_token_opens_a_link(hub, admin_token, store):
    async with linked(store, hub.url, admin_token) as uplink:
        await until_said(uplink, "needs the agent role")


@sqlite_only
async def test_an_agent_notices_a_link_that_silently_drops_packets(proxy, token, store, stored):
    pacing = replace(EAGER, ping_after=0.1, answer_within=1)
    async with linked(store, proxy.url, token, pacing=pacing) as uplink:
        await flushed(uplink)
        proxy.stall()
        await fill(store, [0])
        await until_said(uplink, "fell silent")
        proxy.heal()
        await flushed(uplink)
    assert await stored.runs() == [0]


async def test_the_hub_notices_silence_and_keeps_the_run_in_flight(hub, token, stored):
    async with greeted(hub.url, token) as (channel, _):
        channel.send(RunsInFlight((RunInFlight("run-1", "a/b", START, START, 1),)))
        await eventually(lambda: hub.db.read(runs_in))
        hub.part(Gateway).silence_limit = 0.01
        channel.send(Ping())
        await until_disconnected(hub)
    assert await stored.events("fell silent")
    assert [run.run_id for run in await hub.db.read(runs_in, "devtest")] == ["run-1"]
    assert await stored.runs() == []


async def test_a_copy_of_an_agent_is_refused_while_the_first_is_alive(hub, token, tmp_path, stored):
    async with opened(tmp_path / "first") as first:
        shutil.copytree(tmp_path / "first", tmp_path / "copy")
        async with opened(tmp_path / "copy") as copy, linked(first, hub.url, token) as uplink:
            await flushed(uplink)
            await fill(copy, [99])
            async with linked(copy, hub.url, token, "line-2") as second:
                await until_said(second, "same identity")
                await eventually(lambda: stored.events("A second agent"))
                await fill(first, [0])
                await flushed(uplink)
    assert await stored.runs() == [0]
    assert len(await stored.events("A second agent")) == 1
    assert len(uplink.said) == 1


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
async def test_an_identity_is_held_across_hubs(hub, token):
    async with another_hub(hub) as other, greeted(hub.url, token) as (first, _):
        async with greeted(other.url, token, process="b") as (_, answer):
            assert "same identity" in answer.reason
        await next_of(first, Ping)
        first.send(Pong())
        async with greeted(other.url, token) as (_, answer):
            assert isinstance(answer, Welcome)
            assert "newer link" in (await next_of(first, Refusal)).reason
            assert (await hub.db.read(agent_named, "devtest", "line-1")).connected


@sqlite_only
async def test_after_a_power_cut_the_agent_gets_its_seat_back_from_its_dead_link(hub, token, store):
    hub.part(Gateway).probe_within = 0.01
    async with greeted(hub.url, token, key=store.key), linked(store, hub.url, token) as uplink:
        await flushed(uplink)


async def test_a_name_passes_to_a_wiped_agent_only_once_the_first_is_gone(
    hub, token, store, tmp_path, client, stored
):
    async with opened(tmp_path / "wiped") as wiped:
        await fill(store, [0])
        await fill(wiped, [1])
        async with linked(store, hub.url, token) as first:
            await flushed(first)
            async with linked(wiped, hub.url, token) as second:
                await until_said(second, "its own --name")
        async with linked(wiped, hub.url, token) as second:
            await flushed(second)
    assert [agent.identity for agent in await client.list_agents()] == [wiped.identity]
    assert await stored.runs() == [0, 1]


async def test_a_forgotten_agent_that_returns_is_not_stored_twice(
    hub, token, store, client, stored
):
    await fill(store, [0])
    async with linked(store, hub.url, token) as uplink:
        await flushed(uplink)
        with pytest.raises(ConflictError, match="is connected"):
            await client.remove_agent("line-1", "devtest")
    await until_disconnected(hub)
    await client.remove_agent("line-1", "devtest")
    assert await client.list_agents() == []
    with pytest.raises(NotFoundError):
        await client.remove_agent("line-1", "devtest")
    await fill(store, [1])
    async with linked(store, hub.url, token) as uplink:
        await flushed(uplink)
    assert await stored.runs() == [0, 1]


@sqlite_only
async def test_an_agent_cannot_carry_its_records_into_another_environment(
    hub, token, store, client
):
    async with linked(store, hub.url, token) as uplink:
        await flushed(uplink)
    production = await client.create_token("agent", "production")
    async with linked(store, hub.url, production.token) as uplink:
        await until_said(uplink, "belongs to line-1 in devtest")


@sqlite_only
@pytest.mark.parametrize(("protocols", "older"), [(range(1), "agent"), (range(7, 9), "hub")])
async def test_with_no_protocol_in_common_both_sides_say_so_and_records_wait(
    hub, token, store, client, stored, monkeypatch, protocols, older
):
    monkeypatch.setattr(uplink_module, "PROTOCOLS", protocols)
    await fill(store, [0])
    async with linked(store, hub.url, token) as uplink:
        await until_said(uplink, f"Upgrade the {older}")
        (agent,) = await client.list_agents()
        assert (agent.connected, agent.backlog) == (False, 1)
        assert f"Upgrade the {older}" in agent.problem

        monkeypatch.setattr(uplink_module, "PROTOCOLS", range(9))
        await flushed(uplink)
    assert await stored.runs() == [0]
    assert len(await stored.events("no protocol version")) == 1
    assert (await client.list_agents())[0].problem is None


@sqlite_only
async def test_the_hub_measures_skew_and_hears_when_the_clock_is_set(hub, token, store, client):
    async def skew_is(expected):
        return (await client.list_agents())[0].skew_ms == expected

    clock = ManualClock(START - HOUR)
    async with linked(store, hub.url, token, clock=clock) as uplink:
        await flushed(uplink)
        assert await skew_is(-HOUR)
        clock.step(HOUR + MINUTE)
        await fill(store, [0])
        await eventually(lambda: skew_is(MINUTE))


@sqlite_only
@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (Batch(Marks(), Marks(), zstd.compress(bytes(MAX_BATCH_BYTES + 1)), b"\x90", 0), "over"),
        (Batch(Marks(), Marks(), b"\xc1", b"\x90", 0), "cannot be read"),
        (Health(-5), "cannot be read"),
        (Refusal("not for a hub"), "cannot be read"),
    ],
    ids=["too-large", "garbled", "out-of-range", "unknown"],
)
async def test_a_bad_message_ends_its_link_with_the_reason(hub, token, message, reason):
    async with greeted(hub.url, token) as (channel, _):
        channel.send(message)
        assert reason in (await next_of(channel, Refusal)).reason
        with pytest.raises(UnavailableError):
            await next_of(channel, Refusal)
