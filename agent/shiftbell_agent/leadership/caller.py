"""The leader's connection to one standby."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from shiftbell.addresses import parse_address
from shiftbell.lead.member import Peer
from shiftbell.lead.term import AgentId
from shiftbell.wire.lead import Ask, Grants
from shiftbell_agent.leadership.pair import PAIR_ERRORS, greet

# Real seconds. Then the leader dials afresh, as TCP would retry ever more slowly.
ANSWER_SECONDS = 3


class Caller:
    """It holds only the newest ask. After a failure, the next ask dials again."""

    def __init__(self, me: AgentId, standby: Peer, on_grants: Callable[[Grants], None]) -> None:
        self._me = me
        self._standby = standby
        self._on_grants = on_grants
        self._asks: asyncio.Queue[Ask] = asyncio.Queue()

    def ask(self, ask: Ask) -> None:
        if not self._asks.empty():
            self._asks.get_nowait()
        self._asks.put_nowait(ask)

    async def run(self) -> None:
        while True:
            ask = await self._asks.get()
            with suppress(*PAIR_ERRORS):
                await self._converse(ask)

    async def _converse(self, ask: Ask) -> None:
        async with asyncio.timeout(ANSWER_SECONDS):
            reader, writer = await asyncio.open_connection(*parse_address(self._standby.address))
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                line = await greet((reader, writer), self._me, self._standby.key)
            while True:
                async with asyncio.timeout(ANSWER_SECONDS):
                    await line.send(ask)
                    self._on_grants(await line.receive(Grants))
                ask = await self._asks.get()
        finally:
            writer.transport.abort()
