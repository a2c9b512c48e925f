"""The agent's one connection to its hub, dialled again for as long as the agent runs."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from inspect import iscoroutine
from time import monotonic
from traceback import format_exception
from typing import Any, NoReturn

from msgspec import Struct

from shiftbell.clock import Clock
from shiftbell.errors import ConflictError, InvalidError, ShiftbellError, UnavailableError
from shiftbell.times import Millis
from shiftbell.wire.session import Hello, Marks, Ping, Pong, Refusal, Welcome
from shiftbell_agent.printer import Level
from shiftbell_hubclient.channel import Channel
from shiftbell_hubclient.dialer import Dialer

type Say = Callable[[str, Level], object]

MOST_REASONS_TOLD = 5  # in one outage


@dataclass(frozen=True)
class Pacing:
    """In real seconds, whatever the clock says: they time a real socket."""

    ping_after: float = 30
    answer_within: float = 20
    first_retry: float = 0.25
    longest_retry: float = 20
    stable_after: float = 10

    def retry_delay(self, failures: int) -> float:
        """Jittered also at its cap, so that a site's agents never dial in step."""
        ceiling = min(self.first_retry * 1.6 ** min(failures, 100), self.longest_retry)
        return random.uniform(ceiling / 2, ceiling)


class Link:
    """Callbacks and handlers may be plain or async. They are called in order, one at a time."""

    def __init__(
        self,
        dialer: Dialer,
        hello: Callable[[], Hello],
        clock: Clock,
        say: Say,
        pacing: Pacing | None = None,
    ) -> None:
        self.env: str | None = None
        self.local_address: str | None = None
        self.heard_at: Millis | None = None  # by the clock's monotonic time
        self.marks = Marks()  # where the hub stood when the link opened
        self.problem: str | None = None  # why there is no link
        self.say = say
        self._dialer = dialer
        self._hello = hello
        self._clock = clock
        self._pacing = pacing or Pacing()
        self._channel: Channel | None = None
        self._handlers: defaultdict[type, list[Callable[[Any], object]]] = defaultdict(list)
        self._on_connect: list[Callable[[], object]] = []
        self._on_disconnect: list[Callable[[], object]] = []
        self._failures = 0
        self._told: set[str] = set()
        self._owes_news = True  # whether the last line printed says that there is no link
        self.on(Ping, lambda _: self.send(Pong()))

    @property
    def connected(self) -> bool:
        return self._channel is not None

    def send(self, message: Struct) -> None:
        """Without a link the message is dropped: say what matters again in `on_connect`."""
        if self._channel:
            self._channel.send(message)

    def on[M: Struct](self, kind: type[M], handler: Callable[[M], object]) -> None:
        self._handlers[kind].append(handler)

    def on_connect(self, callback: Callable[[], object]) -> None:
        self._on_connect.append(callback)

    def on_disconnect(self, callback: Callable[[], object]) -> None:
        self._on_disconnect.append(callback)

    async def run(self) -> None:
        async with self._dialer:
            while True:
                try:
                    await self._connect()
                except ShiftbellError as error:
                    self._tell(str(error))
                except Exception as error:  # noqa: BLE001 - nothing a hub says may stop schedules
                    self._tell(f"The link failed: {''.join(format_exception(error))}")
                await asyncio.sleep(self._pacing.retry_delay(self._failures))
                self._failures += 1

    async def _connect(self) -> NoReturn:
        async with self._dialer.dial(self._pacing.answer_within) as (channel, address):
            channel.send(self._hello())
            # Long, because a hub that has just started has a whole fleet to greet.
            welcome = await self._receive(channel, 3 * self._pacing.answer_within)
            if not isinstance(welcome, Welcome):
                raise InvalidError(f"{self._dialer.url} does not answer as a hub does.")
            self.env, self.marks, self.local_address = welcome.env, welcome.marks, address
            if self._owes_news:
                self.say(f"Connected to the hub at {self._dialer.url}, in {self.env}.", "info")
            self.problem, self._owes_news = None, False
            await self._serve(channel)

    async def _serve(self, channel: Channel) -> NoReturn:
        self._channel = channel
        pinging = asyncio.create_task(self._keep_alive(channel))
        stable = asyncio.get_running_loop().call_later(self._pacing.stable_after, self._settle)
        try:
            await _call(self._on_connect)
            while True:
                message = await self._receive(channel)
                await _call(self._handlers[type(message)], message)
        finally:
            self._channel = None
            pinging.cancel()
            stable.cancel()
            await _call(self._on_disconnect)

    async def _receive(self, channel: Channel, patience: float | None = None) -> Struct:
        try:
            message = await channel.receive(patience)
        except ShiftbellError as error:
            raise UnavailableError(f"Lost the hub at {self._dialer.url}. {error}") from None
        if isinstance(message, Refusal):
            raise ConflictError(f"The hub refuses this agent: {message.reason}")
        self.heard_at = self._clock.monotonic()
        return message

    async def _keep_alive(self, channel: Channel) -> None:
        while True:
            quiet = monotonic() - min(channel.sent_at, channel.heard_at)
            if quiet < self._pacing.ping_after:
                await asyncio.sleep(self._pacing.ping_after - quiet)
                continue
            asked_at = monotonic()
            channel.send(Ping())
            await asyncio.sleep(self._pacing.answer_within)
            if channel.heard_at < asked_at:
                channel.end(UnavailableError("The link fell silent."))

    def _settle(self) -> None:
        """The outage is over only once a link has lasted, so a flapping one still backs off."""
        self._failures = 0
        self._told.clear()

    def _tell(self, reason: str) -> None:
        self.problem = reason
        if reason not in self._told and len(self._told) < MOST_REASONS_TOLD:
            self._told.add(reason)
            self._owes_news = True
            self.say(f"{reason} Schedules go on, and records wait here.", "warning")


async def _call(callbacks: Iterable[Callable[..., object]], *args: object) -> None:
    for callback in callbacks:
        if iscoroutine(result := callback(*args)):
            await result
