"""Where modules register what they serve, and the one place that checks who may call it."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

import msgspec
from aiohttp import web

from shiftbell.api.base import Call, Feed, Request
from shiftbell_hub.access.tokens import Caller
from shiftbell_hub.environments import Environments
from shiftbell_hub.hub import Hub

type Loop = Callable[[Hub], Awaitable[None]]
type Mount = Callable[[Hub, web.Application], None]

HANDLERS: dict[type[Request], Callable[[Hub, Caller, Any], Any]] = {}
LOOPS: list[Loop] = []
MOUNTS: list[Mount] = []


def serves[F: Callable[[Hub, Caller, Any], Awaitable[Any] | AsyncIterator[Any]]](
    kind: type[Request],
) -> Callable[[F], F]:
    def register(handler: F) -> F:
        HANDLERS[kind] = handler
        return handler

    return register


def background(loop: Loop) -> Loop:
    """Run this for as long as the hub does, and start it again if it raises."""
    LOOPS.append(loop)
    return loop


def mounts(mount: Mount) -> Mount:
    """Let this add routes that are not plain requests. They check their own callers."""
    MOUNTS.append(mount)
    return mount


async def _authorised[R: Request](hub: Hub, caller: Caller, request: R) -> R:
    caller.require_role(request.route.role)
    if "env" not in request.__struct_fields__:
        return request
    env = request.env  # type: ignore[attr-defined]
    if env is None:
        return msgspec.structs.replace(request, env=caller.env)
    caller.require_env(env)
    await hub.part(Environments).require(env)
    return request


async def perform[Answer](hub: Hub, caller: Caller, request: Call[Answer]) -> Answer:
    request = await _authorised(hub, caller, request)
    answer: Answer = await HANDLERS[type(request)](hub, caller, request)
    return answer


async def feed[Item](hub: Hub, caller: Caller, request: Feed[Item]) -> AsyncGenerator[list[Item]]:
    request = await _authorised(hub, caller, request)
    async with aclosing(HANDLERS[type(request)](hub, caller, request)) as batches:
        async for batch in batches:
            yield batch
