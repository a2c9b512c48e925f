"""What an agent and its hub say about the link itself, the outbox and the agent's state."""

import hashlib
from typing import Annotated

from msgspec import Meta, Struct

from shiftbell.schedule import Schedule
from shiftbell.times import Millis

LINK_PATH = "/api/v1/link"

# The protocol versions that this release speaks.
PROTOCOLS = range(1, 2)

MAX_LABELS = 64
MAX_BATCH_BYTES = 4 * 2**20  # of one lane's items, decompressed
MAX_BATCH_RECORDS = 20_000
MAX_BATCH_CHUNKS = 500
MAX_CHUNK_BYTES = 4 * 2**20  # decompressed
LATEST_TIME = 221_845_392_000_000  # the year 9000, which can still be stored and shown

type Count = Annotated[int, Meta(ge=0, le=2**62)]
type Word = Annotated[str, Meta(max_length=253, pattern=r"\A[^\x00-\x1f\x7f]*\Z")]
type Time = Annotated[int, Meta(ge=0, le=LATEST_TIME)]


def sendable(time: Millis) -> Millis:
    """A clock that is absurdly wrong must not cost the agent its link."""
    return min(max(time, 0), LATEST_TIME)


def identity_of(key: bytes) -> str:
    """Identities are shown to operators. Only the holder of the key can use one."""
    return hashlib.sha256(key).hexdigest()[:24]


class Message(Struct, frozen=True, tag=True, omit_defaults=True):
    """Tagged with the name of its class. A new field needs a default; old readers ignore it."""


class Health(Message, frozen=True):
    """Sent when `problem` changes or the clock steps, and now and then besides."""

    time: Time
    backlog: Count = 0
    disk_used: Count = 0
    disk_budget: Count = 0
    problem: str | None = None


class Hello(Message, frozen=True):
    """The agent's first message. Every protocol version must be able to read it."""

    oldest_protocol: Count
    newest_protocol: Count
    key: Annotated[bytes, Meta(min_length=16, max_length=64)]
    process: Word  # new at each start, which tells a reconnection from a second agent
    name: Word
    version: Word
    labels: Annotated[dict[Word, Word], Meta(max_length=MAX_LABELS)]
    features: Annotated[tuple[Word, ...], Meta(max_length=256)]
    health: Health


class Mark(Struct, frozen=True, array_like=True):
    """How far the hub has stored one lane of an outbox."""

    seq: Count = 0
    checksum: Count = 0  # of that item, which shows when an agent's disk was rolled back
    lines_left: Count = 0  # of that item, when a slow link had it sent in slices


class Marks(Struct, frozen=True, array_like=True):
    records: Mark = Mark()
    logs: Mark = Mark()


class Welcome(Message, frozen=True):
    protocol: int
    env: str
    marks: Marks


class Refusal(Message, frozen=True):
    """The hub's last message on a link that it will not serve."""

    reason: str


class Ping(Message, frozen=True):
    """From either end. The other answers with a `Pong`."""


class Pong(Message, frozen=True):
    pass


class Batch(Message, frozen=True):
    """The next stretch of the outbox. The hub stores it only if its marks are at `after`."""

    after: Marks
    through: Marks
    records: bytes  # see `codec.pack_items`
    logs: bytes
    backlog: Count  # records that still wait behind these


class Receipt(Message, frozen=True):
    """Where the hub stands after a batch. Only this confirms anything."""

    marks: Marks
    held: Millis = 0  # how long the hub had the batch, which says nothing about the link
    rejections: tuple[str, ...] = ()


class Holding(Struct, frozen=True, array_like=True):
    version: Word | None = None
    own: Schedule | None = None  # given for the host's own schedules, which the hub has not seen
    problem: str | None = None


class Holdings(Message, frozen=True):
    """The schedules that the agent has: all of them, or those that changed."""

    complete: bool
    schedules: dict[str, Holding | None]


class RunInFlight(Struct, frozen=True, array_like=True):
    run_id: Word
    schedule: Word
    scheduled_at: Time | None
    started_at: Time | None  # none while it waits for a slot
    attempt: Annotated[int, Meta(ge=0, lt=2**31)]


class RunsInFlight(Message, frozen=True):
    """All runs that have lasted a second or more."""

    runs: tuple[RunInFlight, ...]


TO_HUB = (Hello, Ping, Pong, Health, Batch, Holdings, RunsInFlight)
TO_AGENT = (Welcome, Refusal, Ping, Pong, Receipt)
