import json
import os
from contextlib import AsyncExitStack
from dataclasses import dataclass
from textwrap import dedent

import pytest
from aiohttp import web

from shiftbell.documents import load
from shiftbell.variables import resolve
from shiftbell_agent.tasks.child import perform


@dataclass
class Received:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Server:
    """Answers each path as it was told to, and anything else with an empty 200."""

    def __init__(self):
        self.received = []
        self._answers = {}

    def answer(self, path, body="", status=200, headers=None, after=None):
        body = body.encode() if isinstance(body, str) else body
        self._answers[path] = body, status, headers, after

    async def handle(self, request):
        body = await request.content.read()
        self.received.append(Received(request.method, request.path_qs, request.headers, body))
        body, status, headers, after = self._answers.get(request.path, (b"", 200, None, None))
        if after:
            await after.wait()
        return web.Response(body=body, status=status, headers=headers)


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def serve():
    async with AsyncExitStack() as servers:

        async def serve(tls=None):
            server = Server()
            runner = web.ServerRunner(web.Server(server.handle), shutdown_timeout=0.1)
            await runner.setup()
            servers.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
            server.url = f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
            return server

        yield serve


@pytest.fixture
async def server(serve):
    return await serve()


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        file = tmp_path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(dedent(text).lstrip("\n"))
        return file

    return write


@pytest.fixture
def schedules_in(write):
    def schedules_in(text, name="job.yaml"):
        documents = load([write(name, text)])
        documents.check()
        return documents.schedules

    return schedules_in


@pytest.fixture
def problems_in(write):
    def problems_in(text, name="job.yaml"):
        problems = load([write(name, text)]).problems
        return "\n".join(f"{problem.line}: {problem.message}" for problem in problems)

    return problems_in


@pytest.fixture
def output_of(schedules_in, capfd, monkeypatch):
    """Does the first schedule's task in this process, and gives its lines."""
    monkeypatch.setenv("SHIFTBELL_AGENT", "line-3")

    async def output_of(text, **values):
        await perform(resolve(schedules_in(text)[0], values).task)
        return capfd.readouterr().out.splitlines()

    return output_of
