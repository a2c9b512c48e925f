"""What runs leave behind: records, notices and chunks of output."""

from compression import zstd
from typing import Literal

import msgspec
from msgspec import Struct

from shiftbell.times import Millis

type Outcome = Literal[
    "succeeded",
    "failed",
    "timed-out",
    "not-started",
    "interrupted",
    "cancelled",
    "skipped",
    "missed",
    "unknown",
]
type Cause = Literal["cron", "every", "invoke", "manual", "reaction", "webhook"]
type Stream = Literal["stdout", "stderr", "system"]

MAX_UNPACKED_BYTES = 16 * 1024 * 1024
FAILURES: frozenset[Outcome] = frozenset({"failed", "timed-out", "not-started", "interrupted"})


class Record(Struct, frozen=True, array_like=True, tag=0, gc=False):
    """One run, or a stretch of consecutive ticks that did not run for one reason."""

    run_id: str
    schedule: str
    version: str
    trigger: Cause
    outcome: Outcome
    message: str
    ended_at: Millis  # for ticks that did not run, when that was decided
    scheduled_at: Millis | None = None  # the first tick; none for a run outside the cron
    started_at: Millis | None = None
    exit_code: int | None = None
    attempts: int = 0
    ticks: int = 1
    last_tick: Millis | None = None  # set when ticks > 1
    clock_synced: bool = True
    lines: int = 0  # how many the run printed, its last line included


class Withdrawal(Struct, frozen=True, array_like=True, gc=False):
    """Ticks in `(after, through]` that were recorded as not run, and that are open again."""

    schedule: str
    after: Millis
    through: Millis
    # The schedule's times, by which to count what is left of a stretch.
    cron: str | None
    every: Millis | None
    timezone: str


class Notice(Struct, frozen=True, array_like=True, tag=1, gc=False):
    """Something that the agent must tell the hub about itself. It travels with the records."""

    kind: Literal["dropped", "damaged", "clock", "disk"]
    time: Millis
    message: str
    withdrawal: Withdrawal | None = None  # of this agent's earlier records


class Piece(Struct, frozen=True, array_like=True, gc=False):
    """Whole lines that were read together: masked, each ending in a newline, maybe not UTF-8."""

    time: Millis
    stream: Stream
    text: bytes


class Chunk(Struct, frozen=True, array_like=True, gc=False):
    """Consecutive pieces of one run's output, compressed."""

    run_id: str
    schedule: str
    first_time: Millis
    last_time: Millis
    first_line: int  # how many lines of the run came before
    lines: int
    data: bytes


_PIECES = msgspec.msgpack.Decoder(list[Piece])


def exit_code_of(outcome: Outcome, exit_code: int | None) -> int:
    """What `run --once` and `invoke` exit with: the command's code, or the customary one."""
    if exit_code is not None:
        return exit_code
    return {"timed-out": 124, "not-started": 127}.get(outcome, 1)


def pack(pieces: list[Piece]) -> bytes:
    return zstd.compress(msgspec.msgpack.encode(pieces), level=1)


def unpack(data: bytes) -> list[Piece]:
    """Raises `ValueError` if the data is damaged, or would unpack to more than any agent packs."""
    decompressor = zstd.ZstdDecompressor()
    try:
        packed = decompressor.decompress(data, MAX_UNPACKED_BYTES)
    except zstd.ZstdError as error:
        raise ValueError(f"The chunk is damaged: {error}") from None
    if not decompressor.eof:
        raise ValueError(f"The chunk is cut short, or holds over {MAX_UNPACKED_BYTES} bytes.")
    return _PIECES.decode(packed)
