"""Messages over a WebSocket. Both ends of an agent's link use this."""

import asyncio
from collections import deque
from contextlib import suppress
from time import monotonic
from typing import Protocol

import aiohttp
from msgspec import Struct

from shiftbell.errors import ShiftbellError, TooLargeError, UnavailableError
from shiftbell.wire import codec

# A long message goes in parts: each shows that a slow link is alive, and none troubles a proxy.
PART_BYTES = 32 * 2**10
MAX_FRAME_BYTES = 2 * PART_BYTES
MAX_UNSENT_BYTES = 64 * 2**20
CLOSE_SECONDS = 2

_LAST, _MORE = b"\0", b"\1"


class Socket(Protocol):
    async def send_bytes(self, data: bytes) -> None: ...
    async def receive(self) -> aiohttp.WSMessage: ...
    async def close(self) -> bool: ...


class Channel:
    def __init__(self, socket: Socket, receives: codec.Direction) -> None:
        # In real seconds, whatever the clock says: they time a real socket.
        self.sent_at = self.heard_at = monotonic()
        self._socket = socket
        self._receives = receives
        self._unsent: deque[bytes] = deque()
        self._unsent_bytes = 0
        self._sender: asyncio.Task[None] | None = None
        self._waiting: asyncio.Timeout | None = None
        self._ended: ShiftbellError | None = None

    def send(self, message: Struct) -> None:
        """Queue a message. If the link is lost, so is the message."""
        data = codec.encode(message)
        if self._unsent_bytes > MAX_UNSENT_BYTES:
            self.end(UnavailableError("The other end has stopped reading."))
            return
        self._unsent.append(data)
        self._unsent_bytes += len(data)
        self.sent_at = monotonic()
        self._sender = self._sender or asyncio.create_task(self._send_all())

    async def receive(self, patience: float | None = None) -> Struct:
        """The next message. It raises when the link ends, or is silent for `patience` seconds."""
        data = bytearray()
        while True:
            part = await self._receive_part(patience)
            data += part[1:]
            if len(data) > (limit := codec.MAX_MESSAGE_BYTES[self._receives]):
                raise TooLargeError(f"A message may hold at most {limit >> 20} MiB.")
            if not part.startswith(_MORE):
                return codec.decode(bytes(data), self._receives)

    def end(self, error: ShiftbellError) -> None:
        """Have `receive` raise this, now or when it is next called."""
        self._ended = self._ended or error
        if self._waiting and not self._waiting.expired():
            self._waiting.reschedule(0)

    async def close(self) -> None:
        """Send what is queued, if the link takes it promptly."""
        try:
            with suppress(OSError, aiohttp.ClientError):
                async with asyncio.timeout(CLOSE_SECONDS):
                    if self._sender:
                        await asyncio.wait([self._sender])
                    await self._socket.close()
        finally:
            if self._sender:
                self._sender.cancel()

    async def _receive_part(self, patience: float | None) -> bytes:
        if self._ended:
            raise self._ended
        try:
            async with asyncio.timeout(patience) as self._waiting:
                frame = await self._socket.receive()
        except TimeoutError:
            raise self._ended or UnavailableError("The link fell silent.") from None
        finally:
            self._waiting = None
        if frame.type is aiohttp.WSMsgType.CLOSE:
            raise UnavailableError("The link was closed.")
        if frame.type is not aiohttp.WSMsgType.BINARY:
            raise UnavailableError("The link broke.")
        self.heard_at = monotonic()
        part: bytes = frame.data
        return part

    async def _send_all(self) -> None:
        with suppress(OSError, aiohttp.ClientError):  # `receive` reports a broken link
            while self._unsent:
                data = self._unsent.popleft()
                self._unsent_bytes -= len(data)
                for start in range(0, len(data), PART_BYTES):
                    end = start + PART_BYTES
                    flag = _MORE if end < len(data) else _LAST
                    await self._socket.send_bytes(flag + data[start:end])
            self._sender = None
