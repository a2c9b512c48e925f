"""A token that is limited to one environment, tried on every route."""

from datetime import UTC, datetime

import msgspec
import pytest

from shiftbell.api.base import Feed
from shiftbell.api.deploying import DeploymentSpec, VariableSpec
from shiftbell.errors import ForbiddenError, NotFoundError, ShiftbellError
from shiftbell.schedule import Schedule
from shiftbell_hub import server  # noqa: F401 - importing it registers every route
from shiftbell_hub.endpoints import HANDLERS
from shiftbell_hubclient import HubClient
from tests.observing.conftest import Past
from tests.support.outboxes import SCHEDULE, chunk, record
from tests.support.ports import reserved_port

MARK = "top-floor"  # in the name or text of all that production holds
FIELDS = {
    "schedule": SCHEDULE,
    "run_id": "run-0",
    "at": datetime(2027, 1, 4, 12, tzinfo=UTC),
    "since": datetime(2027, 1, 4, tzinfo=UTC),
    "env": "devtest",
    "name": "plant/value",
    "agent": "line-1",
    "reader": "reader",
    "value": "1",
    "url": f"json://127.0.0.1:{reserved_port()}/",
    "role": "viewer",
    "grace": 60_000,
    "step": 3_600_000,
    "cells": 24,
    "position": 0,
    "through": 0,
}


@pytest.fixture
def database():
    return None


@pytest.fixture
async def limited(hub, client):
    """An admin of devtest, on a hub that has something of every kind in production."""
    env, past = "production", Past(hub, client)
    daily = Schedule(name=SCHEDULE, command="true", cron="@daily")
    await client.apply([daily], [VariableSpec("plant/value", MARK, env)], deploy_to=env)
    await past.agent(MARK, env=env)
    await past.running(MARK, "run-1", hub.clock.now())
    await past.chunks(chunk(0, [MARK]), agent=MARK, env=env)
    await past.records(record(0, message=MARK), agent=MARK, env=env)
    await client.read_records(MARK, SCHEDULE, env)
    await client.create_token("viewer", env, MARK)
    await client.add_alert(MARK, FIELDS["url"], env)
    async with HubClient(hub.url, (await client.create_token("admin", "devtest")).token) as limited:
        yield limited


def request_of(kind, **fields):
    required = [field.name for field in msgspec.structs.fields(kind) if field.required]
    return kind(**{name: FIELDS[name] for name in required if name not in fields}, **fields)


async def answer_to(client, request):
    if isinstance(request, Feed):
        return [batch async for batch in client.batches(request)]
    return await client.call(request)


async def test_it_may_name_no_other_environment(limited):
    for kind in HANDLERS:
        if "env" in kind.__struct_fields__:
            with pytest.raises(ForbiddenError, match="limited to"):
                await answer_to(limited, request_of(kind, env="production"))


async def test_it_sees_nothing_of_another_environment(hub, client, limited):
    async def all_that_is_shown(to):
        async with to.session.get(f"{hub.url}/metrics", headers=to.headers) as response:
            shown = {"/metrics": await response.text()}
        for kind in HANDLERS:
            if kind.route.method == "GET" and kind.route.path != "openapi.json":
                try:
                    shown[kind.route.path] = repr(await answer_to(to, request_of(kind)))
                except ShiftbellError as error:
                    shown[kind.route.path] = str(error)
        return {path for path, text in shown.items() if MARK in text or "production" in text}

    assert await all_that_is_shown(client) >= {"/metrics", "logs", "run", "status", "variables"}
    assert await all_that_is_shown(limited) == set()


async def test_changes_that_name_no_environment_are_limited_too(limited):
    unnamed = {
        kind.route.path
        for kind in HANDLERS
        if kind.route.method == "POST" and "env" not in kind.__struct_fields__
    }
    attempts = {
        "apply": [
            limited.apply(deploy_to="production"),
            limited.apply(prune="plant"),
            limited.apply(variables=[VariableSpec("plant/value", "everywhere")]),
            limited.apply(deployments=[DeploymentSpec(SCHEDULE, "production")]),
        ],
        "cancel": [limited.cancel("run-1")],
        "alerts/test": [limited.test_alert(MARK)],
        "alerts/remove": [limited.remove_alert(MARK), limited.add_alert(MARK, FIELDS["url"])],
        "tokens/revoke": [limited.revoke_token(MARK)],
        "environments/create": [limited.create_environment("staging")],
        "enrol": [limited.enrol("line-1")],
    }
    assert attempts.keys() == unnamed
    for calls in attempts.values():
        for call in calls:
            with pytest.raises((ForbiddenError, NotFoundError)):
                await call
