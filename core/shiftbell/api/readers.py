"""Readers: named, durable positions in a schedule's records."""

from datetime import datetime
from typing import Annotated, ClassVar

from msgspec import Meta, Struct

from shiftbell.api.base import Call, Route
from shiftbell.api.observing import Moment, PageSize, Position, RunRecord

LONGEST_WAIT_SECONDS = 25

type ReaderName = Annotated[str, Meta(pattern=r"^[\w][\w./:-]*\Z", max_length=200)]


class Reader(Struct, kw_only=True):
    name: str
    schedule: str
    env: str
    position: int  # the `seq` of the last record that it acknowledged
    lag: int  # stored records after that
    lost: int  # records that the budget removed before it had acknowledged them
    moved_at: datetime


class ListReaders(Call[list[Reader]]):
    """The readers, and how far behind each is."""

    route: ClassVar = Route("GET", "readers", "viewer")
    schedule: str | None = None
    env: str | None = None


class Entry(Struct, gc=False):
    seq: int
    record: RunRecord


class Batch(Struct):
    position: int
    lost: int
    entries: list[Entry]


class ReadRecords(Call[Batch]):
    """A reader's next records. They come again until acknowledged.

    A new reader starts at the oldest record. With none to give, this waits up to `wait_seconds`.
    """

    route: ClassVar = Route("POST", "readers/read", "operator")
    reader: ReaderName
    schedule: str
    env: str
    limit: PageSize = 1000
    wait_seconds: Annotated[float, Meta(ge=0, le=LONGEST_WAIT_SECONDS)] = 0


class Acknowledge(Call[bool]):
    """Move a reader from `position` to `through`, and clear the `lost` that it was told of.

    The answer is false, and nothing changes, if someone else has moved it meanwhile.
    """

    route: ClassVar = Route("POST", "readers/acknowledge", "operator")
    reader: ReaderName
    schedule: str
    env: str
    position: Position
    through: Position
    lost: Position = 0


class SkipReader(Call[Reader]):
    """Move a reader past `count` records, or past all of them."""

    route: ClassVar = Route("POST", "readers/skip", "operator")
    reader: ReaderName
    schedule: str
    env: str
    count: Position | None = None


class RewindReader(Call[Reader]):
    """Move a reader back by `count` records, to the first that ended `since`, or to the start."""

    route: ClassVar = Route("POST", "readers/rewind", "operator")
    reader: ReaderName
    schedule: str
    env: str
    count: Position | None = None
    since: Moment | None = None


class RemoveReader(Call[None]):
    """Forget a reader."""

    route: ClassVar = Route("POST", "readers/remove", "operator")
    reader: ReaderName
    schedule: str
    env: str
