"""Where agents' links end. Other modules say here what to do with their messages."""

import asyncio
import logging
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, NoReturn

from aiohttp import web
from msgspec import Struct

from shiftbell.errors import (
    ConflictError,
    ForbiddenError,
    InvalidError,
    ShiftbellError,
    UnauthenticatedError,
    UnavailableError,
)
from shiftbell.times import MINUTE, Millis
from shiftbell.wire.session import Hello, Ping, Pong, Refusal, identity_of
from shiftbell_hub.access.tokens import TOKENS_CHANGED, Caller, Tokens
from shiftbell_hub.http import authenticate
from shiftbell_hub.hub import Hub
from shiftbell_hub.links import admission
from shiftbell_hub.links.admission import Session
from shiftbell_hub.links.agents import features_from
from shiftbell_hub.store.bus import RESYNC
from shiftbell_hubclient.channel import MAX_FRAME_BYTES, Channel

log = logging.getLogger(__name__)

# So that a whole fleet that dials at once does not queue ahead of all other work on the store.
GREETED_AT_ONCE = 32

type Hook = Callable[[Hub, AgentLink], Awaitable[None]]
type Handler[M] = Callable[[Hub, AgentLink, M], Awaitable[None]]

_handlers: defaultdict[type, list[Handler[Any]]] = defaultdict(list)
_open_hooks: list[Hook] = []
_close_hooks: list[Hook] = []


def on_message[M: Struct](kind: type[M]) -> Callable[[Handler[M]], Handler[M]]:
    """A link's messages are handled in order. If a handler raises, the link is closed."""

    def register(handler: Handler[M]) -> Handler[M]:
        _handlers[kind].append(handler)
        return handler

    return register


def on_open(hook: Hook) -> Hook:
    """Called before a link's first message, and after the agent's last link here has closed."""
    _open_hooks.append(hook)
    return hook


def on_close(hook: Hook) -> Hook:
    """Not called when the hub stops. The agent may already be connected to another hub."""
    _close_hooks.append(hook)
    return hook


class AgentLink:
    def __init__(self, hub: Hub, caller: Caller, env: str, hello: Hello, channel: Channel) -> None:
        self.identity = identity_of(hello.key)
        self.name = hello.name
        self.env = env
        self.labels = hello.labels
        self.features = features_from(" ".join(hello.features))
        self.caller = caller
        self.session = Session(self.identity, self.name, env, uuid.uuid4().hex)
        self.heard_at: Millis = hub.clock.monotonic()
        self.last_contact: Millis = hub.clock.now()
        self.heard = asyncio.Event()
        self.closed = asyncio.Event()
        self._channel = channel

    def send(self, message: Struct) -> None:
        """It never waits. If the link is lost, so is the message."""
        if not self.closed.is_set():
            self._channel.send(message)

    def end(self, error: ShiftbellError) -> None:
        """Close the link and tell the agent why. It will dial again."""
        self._channel.end(error)


class Gateway:
    # Real seconds, whatever the clock says: they time a real socket.
    hello_within: float = 30
    turn_within: float = 40  # less than an agent waits, so none is greeted after it has left
    silence_limit: float = 75
    probe_within: float = 15

    def __init__(self, hub: Hub) -> None:
        self.links: dict[str, AgentLink] = {}  # those that are open, by identity
        self._hub = hub
        self._newest: dict[str, AgentLink] = {}  # the newest of each identity, open or not yet
        self._by_id: dict[str, AgentLink] = {}
        self._turns = asyncio.Semaphore(GREETED_AT_ONCE)
        self._probing: set[AgentLink] = set()
        self._doubled: set[AgentLink] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._last_logged: tuple[type, int] | None = None
        hub.bus.on(admission.PROBE, self._on_probe)
        hub.bus.on(admission.REPLACED, self._on_replaced)
        hub.bus.on(TOKENS_CHANGED, lambda _: self.spawn(self._cut_revoked()))
        hub.bus.on(RESYNC, self._start_afresh)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run something until it ends or the hub stops."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def explained(self, error: Exception) -> ShiftbellError:
        """The error as an agent may be told it. One that is unexpected is logged, but not by
        every link of a fleet at every try."""
        if isinstance(error, ShiftbellError):
            return error
        if (occasion := (type(error), self._hub.clock.monotonic() // MINUTE)) != self._last_logged:
            self._last_logged = occasion
            log.error("Serving an agent failed.", exc_info=error)
        return UnavailableError("The hub failed; its log says why.")

    async def stop(self, _: web.Application) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def accept(self, request: web.Request) -> web.WebSocketResponse:
        caller = await authenticate(self._hub, request)
        caller.require_role("agent")
        if caller.env is None:
            raise ForbiddenError("An agent's token must name its environment.")
        socket = web.WebSocketResponse(max_msg_size=MAX_FRAME_BYTES, compress=False)
        await socket.prepare(request)
        # In a task of its own, because aiohttp cancels this one the moment the socket closes.
        await asyncio.wait([self.spawn(self._serve(caller, caller.env, Channel(socket, "TO_HUB")))])
        return socket

    async def _serve(self, caller: Caller, env: str, channel: Channel) -> None:
        try:
            hello = await channel.receive(self.hello_within)
            if not isinstance(hello, Hello) or not hello.name:
                raise InvalidError("A link must start with a greeting that names the agent.")
            link = AgentLink(self._hub, caller, env, hello, channel)
            await self._take_turn()
            await self._hold(link, hello, channel)
        except ShiftbellError as error:
            channel.send(Refusal(str(error)))
        await channel.close()

    async def _take_turn(self) -> None:
        """`_open` gives it back."""
        try:
            await asyncio.wait_for(self._turns.acquire(), self.turn_within)
        except TimeoutError:
            raise UnavailableError("Many others are ahead of it. This passes by itself.") from None

    async def _hold(self, link: AgentLink, hello: Hello, channel: Channel) -> None:
        """Open the agent's session, serve it, and end it."""
        self._by_id[link.session.link_id] = link
        try:
            await self._open(link, hello)
            await self._listen(link, channel)
        except Exception as error:  # noqa: BLE001 - one link's failure must not touch the others
            reason = str(self.explained(error))
        channel.send(Refusal(reason))
        await self._close(link, reason)

    async def _open(self, link: AgentLink, hello: Hello) -> None:
        hub = self._hub
        try:
            await hub.part(Tokens).require_name(link.caller, link.name)
            answer = await hub.db.write(
                admission.admit, link.session, hello, link.last_contact, hub.id
            )
        finally:
            self._turns.release()
        if isinstance(answer, Refusal):
            raise ConflictError(answer.reason)
        earlier, self._newest[link.identity] = self._newest.get(link.identity), link
        if earlier:
            earlier.end(_replaced())
            await earlier.closed.wait()
        if not await hub.part(Tokens).valid(link.caller):
            raise _revoked()
        self.links[link.identity] = link
        link.heard_at = hub.clock.monotonic()
        link.send(answer)
        for hook in _open_hooks:
            await hook(hub, link)

    async def _listen(self, link: AgentLink, channel: Channel) -> NoReturn:
        clock = self._hub.clock
        while True:
            message = await channel.receive(self.silence_limit)
            link.heard_at, link.last_contact = clock.monotonic(), clock.now()
            link.heard.set()
            if isinstance(message, Ping):
                link.send(Pong())
            for handler in _handlers[type(message)]:
                await handler(self._hub, link, message)

    async def _close(self, link: AgentLink, reason: str) -> None:
        was_open = self.links.get(link.identity) is link
        if was_open:
            del self.links[link.identity]
        while True:
            with suppress(UnavailableError):
                await self._hub.db.write(admission.release, link.session, link.last_contact, reason)
                break
            await asyncio.sleep(1)  # a session that stayed open would keep its agent out
        for hook in _close_hooks if was_open else ():
            try:
                await hook(self._hub, link)
            except Exception as error:  # noqa: BLE001 - the other hooks must still run
                self.explained(error)
        if self._newest.get(link.identity) is link:
            del self._newest[link.identity]
        del self._by_id[link.session.link_id]
        self._doubled.discard(link)
        link.closed.set()

    def _on_replaced(self, topic: str) -> None:
        if link := self._by_id.get(topic.removeprefix(admission.REPLACED)):
            link.end(_replaced())

    def _on_probe(self, topic: str) -> None:
        link = self._by_id.get(topic.removeprefix(admission.PROBE))
        if link and link not in self._probing:
            self._probing.add(link)
            self.spawn(self._probe(link))

    async def _probe(self, link: AgentLink) -> None:
        """A second agent wants this one's place. It may have it if this one is dead."""
        link.heard.clear()
        if self.links.get(link.identity) is link:  # nothing may come before its welcome
            link.send(Ping())
        try:
            await asyncio.wait_for(link.heard.wait(), self.probe_within)
        except TimeoutError:
            link.end(UnavailableError("The link fell silent."))
            return
        finally:
            self._probing.discard(link)
        if link not in self._doubled and not link.closed.is_set():
            self._doubled.add(link)
            message = f"A second agent with the name or identity of {link.name} was refused."
            with suppress(UnavailableError):
                await self._hub.db.write(
                    admission.add_agent_event, link.env, link.name, "refused", message
                )

    async def _cut_revoked(self) -> None:
        for link in list(self._by_id.values()):
            try:
                if not await self._hub.part(Tokens).valid(link.caller):
                    link.end(_revoked())
            except UnavailableError as error:
                link.end(error)

    def _start_afresh(self, _topic: str) -> None:
        """After missed topics, all that was sent on a link may be out of date."""
        for link in self._by_id.values():
            link.end(UnavailableError("The hub lost touch with its database."))


def _replaced() -> ShiftbellError:
    return ConflictError("It has opened a newer link.")


def _revoked() -> ShiftbellError:
    return UnauthenticatedError("Its token has expired or was revoked.")
