"""The work queue's messages. An item goes only to a worker that has just said it is there."""

from msgspec import Struct

from shiftbell.records import Cause
from shiftbell.times import Millis
from shiftbell.wire.session import Count, Message, Word


class Item(Struct, frozen=True, array_like=True):
    run_id: str
    turn: int  # how often it has been handed out, so that a late `GiveBack` does no harm
    schedule: str
    version: str
    cause: Cause
    scheduled_at: Millis | None = None
    stdin: bytes | None = None
    endpoint: str | None = None
    wait: Millis | None = None  # how long the caller of an invoked run waits for it to be taken


class Take(Message, frozen=True):
    """A worker is there, with this many slots free."""

    slots: Count
    received: Count  # items so far on this connection, to allow for those on their way
    at: Millis  # the worker's own monotonic time
    unable: frozenset[str] = frozenset()  # schedules that it refuses, or cannot run for now


class GiveBack(Message, frozen=True):
    """Items that the worker has not started and never will: run ID to turn."""

    turns: dict[Word, Count]


class Work(Message, frozen=True):
    """A worker's part of the queue. Each of `items` is sent once, and never again."""

    items: list[Item] = []
    answers: Millis = 0  # the `at` of the `Take` that they answer
    held: dict[str, int] = {}  # all that it was handed, and that has no record yet: run ID to turn
    cancelled: list[str] = []
    ask: bool = False  # there is more: send a `Take`


TO_HUB = (Take, GiveBack)
TO_AGENT = (Work,)
