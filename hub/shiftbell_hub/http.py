"""Carries requests and answers over HTTP."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import aclosing, suppress
from functools import cache, partial
from typing import Any

import msgspec
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from shiftbell.api.base import KEEPALIVE_SECONDS, PREFIX, Call, Failure, Feed, Request
from shiftbell.errors import (
    InvalidError,
    ShiftbellError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
)
from shiftbell.version import VERSION
from shiftbell_hub.access.tokens import Caller, Tokens
from shiftbell_hub.endpoints import HANDLERS, MOUNTS, feed, perform
from shiftbell_hub.environments import environment_names
from shiftbell_hub.hub import Hub

log = logging.getLogger(__name__)

MAX_BODY = 32 * 2**20  # after decompression
# How long a feed may take to fail with a status of its own, before its 200 is sent.
FEED_HEAD_SECONDS = 1


def make_app(hub: Hub) -> web.Application:
    app = web.Application(middlewares=[_failures_as_json], client_max_size=MAX_BODY)
    app.router.add_get("/healthz", partial(_healthz, hub))
    for kind in HANDLERS:
        app.router.add_route(
            kind.route.method, PREFIX + kind.route.path, partial(_serve, hub, kind)
        )
    for mount in MOUNTS:
        mount(hub, app)
    return app


def client_address(hub: Hub, request: web.Request) -> str | None:
    """Only the last forwarded address is the proxy's word; the client wrote any others."""
    forwarded = ",".join(request.headers.getall(hdrs.X_FORWARDED_FOR, []))
    if hub.options.behind_proxy and forwarded:
        return forwarded.rpartition(",")[2].strip()
    return request.remote


async def authenticate(hub: Hub, request: web.Request) -> Caller:
    scheme, _, token = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    token = token.strip() if scheme.lower() == "bearer" else ""
    return await hub.part(Tokens).authenticate(token, client_address(hub, request))


async def while_valid(hub: Hub, caller: Caller, work: Coroutine[Any, Any, None]) -> None:
    """Do long work for a caller, and cut it short if their token is revoked or expires."""
    working = asyncio.create_task(work)
    watching = asyncio.create_task(hub.part(Tokens).until_invalid(caller))
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            return working.result()
        watching.result()
        raise UnauthenticatedError("The token has expired or was revoked.")
    finally:
        working.cancel()
        watching.cancel()


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(value), status=status, content_type="application/json"
    )


def _failure(error: Exception) -> Failure:
    if isinstance(error, ShiftbellError):
        return Failure(str(error), error.status)
    log.error("A request failed.", exc_info=error)
    return Failure("The hub failed; its log says why.", 500)


@web.middleware
async def _failures_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
        if not request.path.startswith(PREFIX):
            raise
        words = f"This hub runs {VERSION}, which has no route {request.method} {request.path}."
        return _json(Failure(words, error.status), error.status)
    except web.HTTPException, ConnectionError:
        raise
    except Exception as error:  # noqa: BLE001 - logged, and answered as a 500
        failure = _failure(error)
        return _json(failure, failure.status)


async def _healthz(hub: Hub, _: web.Request) -> web.Response:
    """A load balancer must stop choosing a hub that has lost its database."""
    try:
        await hub.db.read(environment_names)
    except UnavailableError:  # its details are not for callers without a token
        raise UnavailableError("The hub cannot use its database.") from None
    return _json({"status": "ok"})


async def _serve(hub: Hub, kind: type[Request], http: web.Request) -> web.StreamResponse:
    caller = await authenticate(hub, http)
    caller.require_role(kind.route.role)
    request = await _parse(kind, http)
    if isinstance(request, Call):
        return _json(await perform(hub, caller, request))
    assert isinstance(request, Feed)
    return await _stream(hub, caller, feed(hub, caller, request), http)


@cache
def _list_fields(kind: type[Request]) -> set[str]:
    described = msgspec.inspect.type_info(kind)
    assert isinstance(described, msgspec.inspect.StructType)
    return {
        field.encode_name
        for field in described.fields
        for choice in getattr(field.type, "types", [field.type])
        if isinstance(choice, msgspec.inspect.CollectionType)
    }


async def _parse(kind: type[Request], http: web.Request) -> Request:
    try:
        if kind.route.method == "GET":
            lists, query = _list_fields(kind), http.query
            fields = {key: query.getall(key) if key in lists else query[key] for key in query}
            return msgspec.convert(fields, kind, strict=False)
        if (http.content_length or 0) > MAX_BODY:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY, http.content_length or 0)
        return msgspec.json.decode(await http.read() or b"{}", type=kind)
    except web.HTTPRequestEntityTooLarge:
        raise TooLargeError(f"A request may hold at most {MAX_BODY >> 20} MiB.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError, web.RequestPayloadError) as error:
        raise InvalidError(f"The request is not valid: {error}") from None


async def _stream(
    hub: Hub, caller: Caller, batches: AsyncGenerator[list[Any]], http: web.Request
) -> web.StreamResponse:
    # The second header keeps nginx from holding lines back.
    headers = {"Content-Type": "application/x-ndjson", "X-Accel-Buffering": "no"}
    response = web.StreamResponse(headers=headers)
    sending = asyncio.Lock()

    async def send(line: object) -> None:
        async with sending:
            await response.prepare(http)
            await response.write(msgspec.json.encode(line) + b"\n")

    async def send_all() -> None:
        async with aclosing(batches):
            async for batch in batches:
                await send(batch)

    keeping_alive = asyncio.create_task(_keep_alive(partial(send, [])))
    try:
        await while_valid(hub, caller, send_all())
        await response.prepare(http)
    except ConnectionError:
        pass
    except Exception as error:
        if not response.prepared:
            raise
        await send(_failure(error))
    finally:
        keeping_alive.cancel()
    return response


async def _keep_alive(send_nothing: Callable[[], Awaitable[None]]) -> None:
    """Lets the client and any proxy tell a quiet feed from a dead link."""
    await asyncio.sleep(FEED_HEAD_SECONDS)
    with suppress(ConnectionError):
        while True:
            await send_nothing()
            await asyncio.sleep(KEEPALIVE_SECONDS)
