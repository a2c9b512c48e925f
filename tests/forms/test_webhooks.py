import asyncio
import hmac
import re
import socket

import aiohttp
import pytest

from shiftbell.ledger import FOREVER
from shiftbell_agent import webhooks
from shiftbell_agent.job import Job
from tests.support.ports import reserved_port
from tests.support.rig import Rig
from tests.support.waiting import PATIENCE, eventually

PATIENT = aiohttp.ClientTimeout(PATIENCE)
ORDERS = b'{"orders": [{"id": 1}, {"id": 2}]}'
SIGNED = "signature: { type: hmac-sha256, header: X-Signature, secret: '${HOOK_SECRET}' }"


@pytest.fixture
async def rig(tmp_path):
    async with Rig(tmp_path / "agent") as rig:
        yield rig
        rig.agent.stop()
        await rig.exited()


@pytest.fixture
def hook(schedules_in):
    def hook(fields="", output="", name="orders", address="127.0.0.1:0", **job):
        text = f"input: {{ type: webhook, path: /{name}, listenAddress: '{address}', {fields} }}"
        return Job(*schedules_in(f"{text}\n{output}", f"{name}.yaml"), **job)

    return hook


@pytest.fixture
def printed(tmp_path):
    async def printed(pattern):
        return await eventually(lambda: re.search(pattern, (tmp_path / "agent.log").read_text()))

    return printed


@pytest.fixture
def listen(rig, printed):
    async def listen(*jobs):
        await rig.give(*jobs)
        return (await printed(r"Listening on (http://[\d.:]+)"))[1]

    return listen


async def post(url, body=ORDERS, method="POST", **options):
    async with aiohttp.request(method, url, data=body, timeout=PATIENT, **options) as response:
        return response.status, await response.json()


async def test_success_waits_for_delivery_and_requests_may_overlap(
    rig, hook, listen, server, monkeypatch
):
    monkeypatch.setattr(webhooks, "MAX_REQUESTS", 2)
    server.answer("/", after=(taken := asyncio.Event()))
    output = f"output: {{ type: httpRequest, endpoint: '{server.url}', timeoutMs: 600000 }}"
    url = await listen(hook("dataField: orders", output)) + "/orders"
    posts = [asyncio.create_task(post(url)) for _ in range(2)]
    await eventually(lambda: len(server.received) == 2)
    assert not any(each.done() for each in posts)
    assert (await post(url))[0] == 429

    taken.set()
    answers = await asyncio.gather(*posts)
    assert [status for status, _ in answers] == [200, 200]
    assert {answer["run_id"] for _, answer in answers} == {each.run_id for each in rig.records()}
    assert {(each.trigger, each.outcome) for each in rig.records()} == {("webhook", "succeeded")}
    assert server.received[0].json == [{"id": 1}, {"id": 2}]

    server.answer("/", "inner detail", 500)
    status, answer = await post(url)
    assert (status, answer.keys(), answer["outcome"]) == (502, {"run_id", "outcome"}, "failed")


async def test_only_a_signed_body_starts_a_run(rig, hook, listen, monkeypatch):
    url = await listen(hook(SIGNED)) + "/orders"
    signature = hmac.new(b"s3cret", ORDERS, "sha256").hexdigest()
    signed = {"X-Signature": f"sha256={signature}"}
    monkeypatch.delenv("HOOK_SECRET", raising=False)
    assert (await post(url, headers=signed))[0] == 503
    monkeypatch.setenv("HOOK_SECRET", "s3cret")
    assert (await post(url))[0] == 401
    assert (await post(url, headers={"X-Signature": "é"}))[0] == 401
    assert (await post(url, b"{}", headers=signed))[0] == 401
    assert not rig.records()
    assert (await post(url, headers=signed, expect100=True))[0] == 200
    assert len(rig.records()) == 1


async def test_a_request_that_cannot_be_taken_starts_nothing(rig, hook, listen, monkeypatch):
    monkeypatch.setattr(webhooks, "MAX_PAYLOAD_BYTES", 1000)
    base = await listen(hook(), hook(name="paused", paused_until=FOREVER))
    url = f"{base}/orders"
    large = b"[" + b" " * 2000 + b"]"
    assert (await post(f"{base}/other"))[0] == 404
    assert (await post(f"{base}/paused"))[0] == 503
    assert (await post(url, method="PUT"))[0] == 405
    assert (await post(url, headers={"Origin": base}))[0] == 403
    assert (await post(url, b"a=1"))[0] == 400
    assert (await post(url, large))[0] == 413
    assert (await post(url, large, compress="deflate"))[0] == 413
    assert not rig.records()


async def test_listeners_follow_the_schedules_and_a_busy_port_is_retried(
    rig, hook, printed, monkeypatch
):
    monkeypatch.setattr(webhooks, "_RETRY_SECONDS", 0.05)
    port = reserved_port()
    with socket.create_server(("127.0.0.1", port)):
        await rig.give(hook(address=f"127.0.0.1:{port}"))
        await printed("Cannot listen for webhooks")
    await printed(f"Listening on http://127.0.0.1:{port}/orders")

    def is_closed():
        with socket.socket() as caller:
            return caller.connect_ex(("127.0.0.1", port)) != 0

    await rig.give()
    await eventually(is_closed)


async def test_a_pipeline_that_the_host_refuses_opens_no_port(tmp_path, hook, printed):
    async with Rig(tmp_path / "agent", allow_commands=("true",)) as rig:
        await rig.give(hook(name="theirs"), source="hub")
        await rig.give(hook(name="own"))
        url = (await printed(r"Listening on (http://[\d.:]+)/own"))[1]
        assert (await post(f"{url}/theirs"))[0] == 404
        assert (await post(f"{url}/own"))[0] < 300
        await rig.stop()
