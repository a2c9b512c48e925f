"""Opening an agent's link to a hub."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property

import aiohttp

from shiftbell.wire.session import LINK_PATH
from shiftbell_hubclient.channel import MAX_FRAME_BYTES, Channel
from shiftbell_hubclient.transport import Transport


class Dialer(Transport):
    @asynccontextmanager
    async def dial(self, patience: float) -> AsyncIterator[tuple[Channel, str]]:
        """Gives the channel, and this host's address on the way to the hub."""
        # A session for each link, so that a lost one leaves no socket or cached address behind.
        async with aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(total=patience, sock_connect=patience / 2),
            proxy=self.proxy,
            middlewares=[self._only_upgrades],
        ) as session:
            try:
                socket = await session.ws_connect(
                    self.url + LINK_PATH,
                    headers=self.headers,
                    ssl=self._trust,
                    max_msg_size=MAX_FRAME_BYTES,
                )
            except (aiohttp.ClientError, OSError) as error:
                raise self.unreachable(error) from None
            channel = Channel(socket, "TO_AGENT")
            try:
                yield channel, (socket.get_extra_info("sockname") or [""])[0]
            finally:
                await channel.close()

    @cached_property
    def _trust(self) -> aiohttp.Fingerprint | ssl.SSLContext | bool:
        needs_authorities = self.tls is True and self.url.startswith("https:")
        return ssl.create_default_context() if needs_authorities else self.tls

    async def _only_upgrades(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Left alone, aiohttp would follow a portal's redirect, and hide the hub's own words."""
        response = await send(request)
        if response.status != 101:
            async with response:
                raise await self._refusal(response)
        return response
