import asyncio
import gzip
import io

import aiohttp
import pytest

from shiftbell.api.access import DescribeApi
from shiftbell.api.base import PREFIX
from shiftbell.errors import (
    ConflictError,
    ForbiddenError,
    InvalidError,
    NotFoundError,
    TooOftenError,
    UnauthenticatedError,
)
from shiftbell.times import HOUR, MINUTE
from shiftbell_hub.access.tokens import FAILURES_A_MINUTE, Tokens
from shiftbell_hub.http import MAX_BODY, make_app, while_valid
from shiftbell_hubclient import HubClient
from tests.support.waiting import eventually

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


async def signed_in(client, role, env=None, **more):
    return HubClient(client.url, (await client.create_token(role, env, **more)).token)


async def test_tokens_are_stored_only_as_hashes(hub, client):
    made = await client.create_token("viewer", name="wall")
    assert [token.role for token in await client.tokens() if token.name == "wall"] == ["viewer"]
    assert not any(made.token.encode() in path.read_bytes() for path in hub.state_dir.iterdir())
    assert {path.stat().st_mode & 0o077 for path in hub.state_dir.glob("*.[dkt]*")} == {0}


async def test_a_limited_admin_stays_in_its_environment(client):
    async with await signed_in(client, "admin", "devtest") as limited:
        assert [env.name for env in await limited.environments()] == ["devtest"]
        async with await signed_in(limited, "admin") as offspring:
            assert (await offspring.who_am_i()).env == "devtest"
        assert {token.env for token in await limited.tokens()} == {"devtest"}
        with pytest.raises(NotFoundError):
            await limited.revoke_token("admin")
        with pytest.raises(ForbiddenError):
            await limited.create_token("viewer", "production")
        with pytest.raises(ForbiddenError):
            await limited.create_environment("staging")


@pytest.mark.parametrize("ending", ["revoked", "expired"])
async def test_a_token_that_ends_cuts_its_open_work(hub, client, clock, ending):
    made = await client.create_token("viewer", expires_in=HOUR)
    caller = await hub.part(Tokens).authenticate(made.token, None)
    following = asyncio.create_task(while_valid(hub, caller, asyncio.Event().wait()))
    if ending == "revoked":
        await client.revoke_token(made.id)
        await eventually(following.done)
    else:
        await eventually(lambda: clock.advance(HOUR) or following.done())
    assert isinstance(following.exception(), UnauthenticatedError)
    async with HubClient(hub.url, made.token) as ended:
        with pytest.raises(UnauthenticatedError):
            await ended.who_am_i()


async def test_each_enrolled_host_has_a_credential_that_is_revoked_alone(hub, client):
    async with await signed_in(client, "agent", "production") as shared:
        first, second = [(await shared.enrol(name)).token for name in ("line-1", "line-2")]
        with pytest.raises(ConflictError, match="already enrolled"):
            await shared.enrol("line-1")
        await client.revoke_token("line-1")
        async with HubClient(hub.url, first) as one, HubClient(hub.url, second) as two:
            with pytest.raises(UnauthenticatedError):
                await one.who_am_i()
            assert (await two.who_am_i()).env == "production"
            with pytest.raises(ForbiddenError):
                await two.enrol("line-3")
        assert (await shared.enrol("line-1")).token != first


async def test_environments_are_made_and_budgeted(client):
    await client.create_environment("staging")
    assert (await client.set_environment("staging", runs_bytes=4096)).runs_bytes == 4096
    assert [env.name for env in await client.environments()] == ["devtest", "production", "staging"]
    with pytest.raises(ConflictError):
        await client.create_environment("staging")
    with pytest.raises(InvalidError):
        await client.create_environment("Two Words")
    with pytest.raises(NotFoundError, match="devtest, production, staging"):
        await client.set_environment("prod", logs_bytes=4096)


@on_sqlite
async def test_failed_logins_are_limited_without_locking_out_good_tokens(hub, client, clock):
    async with HubClient(hub.url, "sb_wrong") as guesser:
        for _ in range(FAILURES_A_MINUTE):
            with pytest.raises(UnauthenticatedError):
                await guesser.who_am_i()
        with pytest.raises(TooOftenError):
            await guesser.who_am_i()
        assert (await client.who_am_i()).role == "admin"
        clock.advance(MINUTE)
        with pytest.raises(UnauthenticatedError):
            await guesser.who_am_i()


@on_sqlite
@pytest.mark.parametrize(
    ("body", "encoding", "status"),
    [
        (lambda: gzip.compress(b" " * (MAX_BODY + 1), 1), "gzip", 413),
        (lambda: b'{"name": 1}', "identity", 400),
        (lambda: b'{"name": "\xff"}', "identity", 400),
        (lambda: b"[" * 100_000, "identity", 400),
    ],
)
async def test_bad_bodies_are_refused_in_words(client, body, encoding, status):
    headers = client.headers | {"Content-Encoding": encoding}
    url = f"{client.url}{PREFIX}environments/create"
    async with client.session.post(url, data=io.BytesIO(body()), headers=headers) as response:
        assert (response.status, (await response.json())["status"]) == (status, status)


@on_sqlite
async def test_healthz_needs_no_token(hub):
    async with aiohttp.request("GET", f"{hub.url}/healthz") as response:
        assert await response.json() == {"status": "ok"}


@on_sqlite
async def test_an_unknown_route_is_refused_in_words(client):
    async with client.session.get(f"{client.url}{PREFIX}later", headers=client.headers) as response:
        assert (response.status, "no route" in (await response.json())["error"]) == (404, True)


@on_sqlite
@pytest.mark.parametrize("name", ["", "night\nshift", "x" * 101])
async def test_a_name_is_one_short_line(client, name):
    with pytest.raises(InvalidError, match="name"):
        await client.create_token("viewer", name=name)


@on_sqlite
async def test_openapi_describes_exactly_the_routes_that_are_served(hub, client):
    description = await client.call(DescribeApi())
    described = {(verb.upper(), path) for path, ops in description["paths"].items() for verb in ops}
    served = {(route.method, route.resource.canonical) for route in make_app(hub).router.routes()}
    assert described == {(verb, path) for verb, path in served if path.startswith(PREFIX)}
    assert all(op["description"] for ops in description["paths"].values() for op in ops.values())


@on_sqlite
async def test_every_route_against_every_role(hub, client):
    """The roles are spelled out here, so that a route cannot be opened up by accident."""
    for_agents = {"enrol", "link"}
    for_admins = ("tokens", "alerts", "environments/")
    tokens = {"nobody": ""} | {
        role: (await client.create_token(role, "devtest")).token
        for role in ("agent", "viewer", "operator", "admin")
    }
    routes = [(r.method, r.resource.canonical) for r in make_app(hub).router.routes()]
    for verb, url in routes:
        path = url.removeprefix(PREFIX)
        if path == url and url != "/metrics":
            continue
        if path == "whoami":
            expected = {"agent", "viewer", "operator", "admin"}
        elif path in for_agents:
            expected = {"agent"}
        elif path.startswith(for_admins):
            expected = {"admin"}
        else:
            expected = {"operator", "admin"} | ({"viewer"} if verb != "POST" else set())
        admitted = set()
        for role, token in tokens.items():
            headers = {"Authorization": f"Bearer {token}"}
            async with client.session.request(verb, hub.url + url, headers=headers) as response:
                assert response.status != 500, (url, role)
                if response.status not in (401, 403, 429):
                    admitted.add(role)
        assert admitted == expected, url
