"""The standby's port. It is open only while there is a leader to serve, and it only grants."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from shiftbell.lead.term import AgentId
from shiftbell.wire.lead import Ask, Grants
from shiftbell_agent.leadership.pair import PAIR_ERRORS, admit

MAX_STRANGERS = 32  # connections that have not yet proved themselves; the oldest makes room
GREETING_SECONDS = 10


class Port:
    def __init__(self, answer: Callable[[AgentId, Ask], Awaitable[Grants]]) -> None:
        self.keys: dict[AgentId, bytes] = {}
        self.bound: tuple[str, int] | None = None
        self._answer = answer
        self._server: asyncio.Server | None = None
        self._strangers: list[asyncio.StreamWriter] = []
        self._leaders: dict[AgentId, asyncio.StreamWriter] = {}
        self._serving: set[asyncio.Task[None]] = set()

    async def open(self, host: str, port: int) -> None:
        self.close()
        self._server = await asyncio.start_server(self._accept, host, port)
        self.bound = host, self._server.sockets[0].getsockname()[1]

    def close(self) -> None:
        if self._server:
            self._server.close()
        self._server = self.bound = None
        for task in self._serving:
            task.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._strangers) >= MAX_STRANGERS:
            self._strangers.pop(0).transport.abort()
        self._strangers.append(writer)
        task = asyncio.create_task(self._serve(reader, writer))
        self._serving.add(task)
        task.add_done_callback(self._serving.discard)
        task.add_done_callback(lambda _: self._hang_up(writer))

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(*PAIR_ERRORS):
            async with asyncio.timeout(GREETING_SECONDS):
                leader, line = await admit((reader, writer), self.keys.get)
            self._strangers.remove(writer)
            if earlier := self._leaders.get(leader):
                earlier.transport.abort()
            self._leaders[leader] = writer
            while True:
                await line.send(await self._answer(leader, await line.receive(Ask)))

    def _hang_up(self, writer: asyncio.StreamWriter) -> None:
        writer.close()
        with suppress(ValueError):
            self._strangers.remove(writer)
