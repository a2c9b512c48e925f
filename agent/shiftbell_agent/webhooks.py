"""Listens for the schedules that have a webhook. Each request becomes a run."""

import asyncio
import hmac
import logging
from base64 import b64encode
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from aiohttp import web
from aiohttp.http import HttpProcessingError

from shiftbell.addresses import format_address, parse_address
from shiftbell.errors import InvalidError, ShiftbellError
from shiftbell.forms.references import expand
from shiftbell.program import command_environment
from shiftbell.schedule import Webhook
from shiftbell_agent.job import Job
from shiftbell_agent.tasks.payloads import rows_in

if TYPE_CHECKING:
    from shiftbell_agent.agent import Agent

MAX_PAYLOAD_BYTES = 2**20
MAX_REQUESTS = 64  # at once; each holds its payload and a process
MAX_CONNECTIONS = 128  # on one address; commands need file descriptors too
UPLOAD_SECONDS = 30
_RETRY_SECONDS = 5


def _is_our_fault(entry: logging.LogRecord) -> bool:
    """A sender's broken HTTP gets its 400, and needs no traceback in the agent's output."""
    return not (entry.exc_info and isinstance(entry.exc_info[1], HttpProcessingError))


_log = logging.getLogger(__name__)
_log.addFilter(_is_our_fault)


class _Server(web.Server):
    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        if len(self.connections) > MAX_CONNECTIONS:
            transport.close()


class Webhooks:
    """A part of the agent. Schedules may share an address, each with a path of its own."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._changed = asyncio.Event()
        self._followed: dict[str, Job] = {}
        self._wanted: dict[str, dict[str, list[str]]] = {}  # address, path, schedules
        self._listeners: dict[str, web.ServerRunner] = {}
        self._reported: set[str] = set()
        self._requests = 0

    async def start(self) -> None:
        self._agent.scheduler.on_change(self._notice_change)
        await self._follow_jobs()

    async def run(self) -> None:
        while True:
            waiting = self._wanted.keys() - self._listeners.keys()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _RETRY_SECONDS if waiting else None)
            self._changed.clear()
            await self._follow_jobs()

    async def drain(self) -> None:
        while self._listeners:
            await self._listeners.popitem()[1].cleanup()

    def _notice_change(self) -> None:
        if self._agent.scheduler.jobs is not self._followed:  # most changes are runs, not jobs
            self._changed.set()

    async def _follow_jobs(self) -> None:
        self._followed, self._wanted = self._agent.scheduler.jobs, {}
        for name, job in self._followed.items():
            if (hook := job.schedule.webhook) and not self._agent.scheduler.is_refused(job):
                self._wanted.setdefault(hook.listen, {}).setdefault(hook.path, []).append(name)
        for address in self._listeners.keys() - self._wanted.keys():
            await self._listeners.pop(address).cleanup()
        problems = set()
        for address, paths in self._wanted.items():
            try:
                await self._listen(address)
            except (OSError, ShiftbellError) as error:
                problems.add(f"Cannot listen for webhooks on {address}, and will retry: {error}")
            for path, names in paths.items():
                if len(names) > 1:
                    problems.add(f"{' and '.join(names)} share {address}{path}, so none runs.")
        for problem in problems - self._reported:
            self._agent.printer.warn(problem)
        self._reported = problems

    async def _listen(self, address: str) -> None:
        if address in self._listeners:
            return
        host, port = parse_address(expand(address, command_environment()))
        answer = partial(self._answer, address)
        server = _Server(answer, access_log=None, logger=_log, keepalive_timeout=UPLOAD_SECONDS)
        runner = web.ServerRunner(server)
        await runner.setup()
        await web.TCPSite(runner, host, port).start()
        self._listeners[address] = runner
        shown = format_address(host, runner.addresses[0][1])
        for path in self._wanted[address]:
            self._agent.printer.say(f"Listening on http://{shown}{path}")

    async def _answer(self, address: str, request: web.BaseRequest) -> web.Response:
        names = self._wanted.get(address, {}).get(request.path, [])
        job = self._agent.scheduler.jobs.get(names[0]) if names else None
        if job is None or job.schedule.webhook is None:
            return _refusal(404, "No webhook has this path.")
        if len(names) > 1:
            return _refusal(409, "Several schedules have this path.")
        if request.method != "POST":
            return _refusal(405, "Use POST.", Allow="POST")
        if "Origin" in request.headers:  # any web page can reach a listener on loopback
            return _refusal(403, "Requests from web pages are not taken.")
        if self._requests >= MAX_REQUESTS:
            return _refusal(429, f"{MAX_REQUESTS} requests are in flight.", **{"Retry-After": "1"})
        self._requests += 1
        try:
            return await self._receive(request, job, job.schedule.webhook)
        finally:
            self._requests -= 1

    async def _receive(self, request: web.BaseRequest, job: Job, hook: Webhook) -> web.Response:
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                payload = await _read_payload(request)
        except TimeoutError:
            return _refusal(408, f"The body took longer than {UPLOAD_SECONDS} s.")
        except ConnectionError, web.RequestPayloadError:
            return _refusal(400, "The body is incomplete or wrongly encoded.")
        if payload is None:
            return _refusal(413, f"The body is larger than {MAX_PAYLOAD_BYTES} bytes.")
        try:
            if not _is_signed(hook, request, payload):
                return _refusal(401, f"{hook.signature_header} is missing or wrong.")
        except InvalidError as error:
            self._agent.printer.warn(f"{job.schedule.name} cannot check signatures: {error}")
            return _refusal(503, "The webhook has no secret to check the signature with.")
        try:
            rows_in(payload, None, "The body")
        except ShiftbellError as error:
            return _refusal(400, str(error))
        return await self._deliver(job, payload)

    async def _deliver(self, job: Job, payload: bytes) -> web.Response:
        agent = self._agent
        if agent.scheduler.stopping:
            return _refusal(503, "The agent is stopping.")
        if job.paused_until is not None and agent.clock.now() < job.paused_until:
            return _refusal(503, "The schedule is paused.")
        source = agent.scheduler.source_of(job.schedule.name)
        run = agent.scheduler.run_now(job, "webhook", stdin=payload, source=source)
        record = await asyncio.shield(run.ended)
        try:
            await agent.store.commit()  # with no output, the run's lines are the only copy
        except ShiftbellError:
            return _refusal(503, "The agent cannot store the run.")
        # The record's message may name inner systems, so the caller gets only the outcome.
        status = 200 if record.outcome == "succeeded" else 502
        return web.json_response({"run_id": run.id, "outcome": record.outcome}, status=status)


async def _read_payload(request: web.BaseRequest) -> bytes | None:
    """None when it is too large."""
    if (request.content_length or 0) > MAX_PAYLOAD_BYTES:
        return None
    if request.headers.get("Expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    payload = bytearray()
    async for piece in request.content.iter_any():
        payload += piece
        if len(payload) > MAX_PAYLOAD_BYTES:
            return None
    return bytes(payload)


def _is_signed(hook: Webhook, request: web.BaseRequest, payload: bytes) -> bool:
    if hook.signature_header is None:
        return True
    secret = expand(hook.signature_secret or "", command_environment())
    if not secret:
        raise InvalidError("The secret is empty.")
    digest = hmac.digest(secret.encode(), payload, "sha256")
    header = request.headers.get(hook.signature_header, "")
    given = header.removeprefix("sha256=").encode(errors="replace")
    return hmac.compare_digest(given.lower(), digest.hex().encode()) or hmac.compare_digest(
        given, b64encode(digest)
    )


def _refusal(status: int, reason: str, **headers: str) -> web.Response:
    return web.json_response({"error": reason}, status=status, headers=headers)
