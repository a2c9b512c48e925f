"""Messages as bytes. Nothing that the other end sends is trusted, least of all its size."""

from compression import zstd
from functools import cache, reduce
from operator import or_
from typing import Literal

import msgspec
from msgspec import Struct

from shiftbell.errors import InvalidError, TooLargeError
from shiftbell.wire.session import MAX_BATCH_BYTES, Batch

type Direction = Literal["TO_HUB", "TO_AGENT"]

MAX_MESSAGE_BYTES: dict[Direction, int] = {"TO_HUB": 16 * 2**20, "TO_AGENT": 64 * 2**20}

WORTH_COMPRESSING = 400
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # no message starts like this

_encode = msgspec.msgpack.Encoder().encode
_ITEMS = msgspec.msgpack.Decoder(list[bytes])


def encode(message: Struct) -> bytes:
    data = _encode(message)
    return data if isinstance(message, Batch) else _compress(data)


def decode(data: bytes, direction: Direction) -> Struct:
    return _decode(_decoder(direction), data, MAX_MESSAGE_BYTES[direction])


def pack_items(items: list[bytes]) -> bytes:
    """Items stay as they were stored, so that a damaged one cannot spoil its neighbours."""
    return _compress(_encode(items))


def unpack_items(data: bytes, most: int) -> list[bytes]:
    items = _decode(_ITEMS, data, MAX_BATCH_BYTES)
    if len(items) > most:
        raise TooLargeError(f"A batch may hold {most:,} items.")
    return items


def decompress(data: bytes, limit: int) -> bytes:
    """Exactly one frame, of at most `limit` bytes."""
    decompressor = zstd.ZstdDecompressor()
    try:
        plain = decompressor.decompress(data, max_length=limit + 1)
    except zstd.ZstdError as error:
        raise InvalidError(f"The data cannot be decompressed: {error}.") from None
    if len(plain) > limit:
        raise TooLargeError(f"The data is over {limit:,} bytes when decompressed.")
    if not decompressor.eof or decompressor.unused_data:
        raise InvalidError("The data is not one whole zstd frame.")
    return plain


def _compress(data: bytes) -> bytes:
    return data if len(data) < WORTH_COMPRESSING else zstd.compress(data, level=1)


def _decode[T](decoder: msgspec.msgpack.Decoder[T], data: bytes, limit: int) -> T:
    plain = decompress(data, limit) if data.startswith(_ZSTD_MAGIC) else data
    try:
        return decoder.decode(plain)
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"The message cannot be read: {error}.") from None


@cache
def _decoder(direction: Direction) -> msgspec.msgpack.Decoder[Struct]:
    from shiftbell.wire import assignments, lead, session, work

    areas = (session, assignments, work, lead)
    kinds = [kind for area in areas for kind in getattr(area, direction)]
    return msgspec.msgpack.Decoder(reduce(or_, kinds))
