"""A connection between a leader and its standby, on which each message proves its sender.

Both ends add a random number to the pair's key, and each message is signed with its direction and
its place in the connection. So nothing that was overheard can be sent again.
"""

import asyncio
import hmac
import secrets
from collections.abc import Callable

import msgspec

from shiftbell.lead.term import AgentId

MAX_PAIR_MESSAGE_BYTES = 8 * 2**20
_GREETING = b"shiftbell-pair/1"
_IDENTITY_BYTES = 24
_NONCE_BYTES = 16
_SIGNATURE_BYTES = 32

type Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class StrangerError(ConnectionError):
    """The other end does not hold the pair's key."""


# Whatever can go wrong with a connection, or with what comes over it.
PAIR_ERRORS = (OSError, EOFError, ValueError)


class PairLine:
    def __init__(self, streams: Streams, key: bytes, nonces: bytes, *, leads: bool) -> None:
        self._reader, self._writer = streams
        self._key = hmac.digest(key, nonces, "sha256")
        # Odd numbers are the leader's, and even ones the standby's.
        self._sent, self._received = (1, 0) if leads else (0, 1)

    async def send(self, message: object) -> None:
        body = msgspec.msgpack.encode(message)
        self._sent += 2
        _write(self._writer, len(body).to_bytes(4) + self._sign(self._sent, body) + body)
        await self._writer.drain()

    async def receive[M](self, kind: type[M], limit: int = MAX_PAIR_MESSAGE_BYTES) -> M:
        size = int.from_bytes(await self._reader.readexactly(4))
        if size > limit:
            raise StrangerError
        frame = await self._reader.readexactly(_SIGNATURE_BYTES + size)
        signature, body = frame[:_SIGNATURE_BYTES], frame[_SIGNATURE_BYTES:]
        self._received += 2
        if not hmac.compare_digest(signature, self._sign(self._received, body)):
            raise StrangerError
        return msgspec.msgpack.decode(body, type=kind)

    def _sign(self, number: int, body: bytes) -> bytes:
        return hmac.digest(self._key, number.to_bytes(8) + body, "sha256")


async def greet(streams: Streams, leader: AgentId, key: bytes) -> PairLine:
    reader, writer = streams
    nonce = secrets.token_bytes(_NONCE_BYTES)
    _write(writer, _GREETING + leader.encode() + nonce)
    line = PairLine(streams, key, nonce + await reader.readexactly(_NONCE_BYTES), leads=True)
    await line.send(True)
    return line


async def admit(
    streams: Streams, key_of: Callable[[AgentId], bytes | None]
) -> tuple[AgentId, PairLine]:
    """A caller proves itself in a few bytes, before it may send anything large."""
    reader, writer = streams
    if await reader.readexactly(len(_GREETING)) != _GREETING:
        raise StrangerError
    leader = (await reader.readexactly(_IDENTITY_BYTES)).decode()
    theirs, nonce = await reader.readexactly(_NONCE_BYTES), secrets.token_bytes(_NONCE_BYTES)
    if not (key := key_of(leader)):
        raise StrangerError
    _write(writer, nonce)
    line = PairLine(streams, key, theirs + nonce, leads=False)
    await line.receive(bool, limit=1)
    return leader, line


def _write(writer: asyncio.StreamWriter, data: bytes) -> None:
    if writer.is_closing():  # uvloop would raise RuntimeError
        raise ConnectionResetError
    writer.write(data)
