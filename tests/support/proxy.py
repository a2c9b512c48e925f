"""A TCP proxy on loopback, whose link a test can cut, stall or slow down."""

import asyncio
from contextlib import suppress


class Proxy:
    """`async with Proxy(port) as proxy`. With several ports, it balances between them."""

    def __init__(self, *targets):
        self.targets = list(targets)
        self.bytes_a_second = None
        self.carried = {"up": 0, "down": 0}
        self._open = {"up": asyncio.Event(), "down": asyncio.Event()}
        self._links = set()
        self._turn = 0
        self.heal()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._links, return_exceptions=True)

    def cut(self):
        """Close every connection, and each new one."""
        self._cut = True
        self.drop()

    def drop(self):
        """Close the connections that are open now. What they held back is lost."""
        for link in self._links:
            link.cancel()

    def stall(self, *directions):
        """Pass nothing, silently: "up" toward the target, "down" from it, or both."""
        for direction in directions or self._open:
            self._open[direction].clear()

    def heal(self):
        self._cut = False
        for gate in self._open.values():
            gate.set()

    def _accept(self, reader, writer):
        link = asyncio.create_task(self._link(reader, writer))
        self._links.add(link)
        link.add_done_callback(self._links.discard)
        link.add_done_callback(lambda _: writer.close())

    async def _link(self, reader, writer):
        self._turn += 1
        for offset in range(0 if self._cut else len(self.targets)):
            port = self.targets[(self._turn + offset) % len(self.targets)]
            with suppress(OSError):
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
                break
        else:
            return
        pumps = [
            asyncio.create_task(self._pump(reader, far_writer, "up")),
            asyncio.create_task(self._pump(far_reader, writer, "down")),
        ]
        try:
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for pump in pumps:
                pump.cancel()
            far_writer.close()

    async def _pump(self, reader, writer, direction):
        with suppress(OSError):
            while data := await reader.read(1024 if self.bytes_a_second else 65536):
                if self.bytes_a_second:
                    await asyncio.sleep(len(data) / self.bytes_a_second)
                await self._open[direction].wait()
                self.carried[direction] += len(data)
                writer.write(data)
                await writer.drain()
        await self._open[direction].wait()
