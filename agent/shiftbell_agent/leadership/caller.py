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
REDIAL_SECONDS = 0.5


class Caller:
    """It holds only the newest ask, and keeps trying until that has been answered."""

    def __init__(self, me: AgentId, standby: Peer, on_grants: Callable[[Grants], None]) -> None:
        self._me = me
        self._standby = standby
        self._on_grants = on_grants
        self._ask = Ask(0)
        self._unanswered = asyncio.Event()

    def ask(self, ask: Ask) -> None:
        self._ask = ask
        self._unanswered.set()

    async def run(self) -> None:
        while True:
            await self._unanswered.wait()
            with suppress(*PAIR_ERRORS):
                await self._converse()
            await asyncio.sleep(REDIAL_SECONDS)

    async def _converse(self) -> None:
        async with asyncio.timeout(ANSWER_SECONDS):
            reader, writer = await asyncio.open_connection(*parse_address(self._standby.address))
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                line = await greet((reader, writer), self._me, self._standby.key)
            while await self._unanswered.wait():
                async with asyncio.timeout(ANSWER_SECONDS):
                    await line.send(ask := self._ask)
                    self._on_grants(await line.receive(Grants))
                if ask is self._ask:
                    self._unanswered.clear()
        finally:
            writer.transport.abort()
