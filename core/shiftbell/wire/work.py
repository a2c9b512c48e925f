"""The work queue's messages. An item goes only to a worker that has just said it is there."""

from msgspec import Struct

from shiftbell.records import Cause
from shiftbell.times import Millis


class Item(Struct, frozen=True, omit_defaults=True):
    run_id: str
    turn: int  # how often it has been handed out, so that a late `GiveBack` does no harm
    schedule: str
    digest: str  # of the assignment that it is meant for
    cause: Cause
    scheduled_at: Millis | None = None
    stdin: bytes | None = None
    endpoint: str | None = None


class Take(Struct, tag="take"):
    """A worker is there, with this many slots free."""

    slots: int
    received: int  # items so far on this connection, so the hub can allow for those on their way
    at: Millis  # the worker's own monotonic time


class GiveBack(Struct, tag="give-back"):
    """Items that the worker has not started and never will: run ID to turn."""

    turns: dict[str, int]


class Work(Struct, tag="work", omit_defaults=True):
    """A worker's part of the queue. Each of `items` is sent once, and never again."""

    items: list[Item] = []
    answers: Millis = 0  # the `at` of the `Take` that they answer
    held: dict[str, int] = {}  # all that it was handed, and that has no record yet: run ID to turn
    cancelled: list[str] = []
    ask: bool = False  # there is more: send a `Take`


TO_HUB = (Take, GiveBack)
TO_AGENT = (Work,)
