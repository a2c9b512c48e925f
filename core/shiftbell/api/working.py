"""Running a schedule now, cancelling a run, and the work queue."""

from datetime import datetime
from typing import Annotated, ClassVar, Literal
from uuid import UUID, uuid7

from msgspec import Meta, Struct, field

from shiftbell.api.base import Call, Route
from shiftbell.records import Cause
from shiftbell.times import SECOND, Millis

USUAL_WAIT = 10 * SECOND
LONGEST_WAIT = 50 * SECOND  # clients and proxies give up on an answer after a minute


class Invoked(Struct):
    run_id: str
    schedule: str
    env: str
    agent: str


class Invoke(Call[Invoked]):
    """Run a schedule now, and answer once an agent has taken the run.

    A request that repeats a `run_id` starts nothing new. If no agent takes the run within `wait`
    milliseconds the answer is 503, and it never runs.
    """

    route: ClassVar = Route("POST", "invoke", "operator")
    schedule: str
    env: str
    endpoint: str | None = None
    agent: str | None = None
    run_id: UUID = field(default_factory=uuid7)
    wait: Annotated[Millis, Meta(ge=SECOND, le=LONGEST_WAIT)] = USUAL_WAIT


class Cancelled(Struct):
    run_id: str
    schedule: str
    env: str
    agent: str | None  # none if it was still waiting for a worker
    message: str


class Cancel(Call[Cancelled]):
    """End a run, or take it out of the queue."""

    route: ClassVar = Route("POST", "cancel", "operator")
    run_id: str


class QueueItem(Struct):
    run_id: str
    schedule: str
    env: str
    trigger: Cause
    state: Literal["waiting", "running", "unknown"]
    reason: str  # why it waits, or is unknown
    agent: str | None
    scheduled_at: datetime | None
    queued_at: datetime


class ListQueue(Call[list[QueueItem]]):
    """The items of the work queue that have not ended, oldest first."""

    route: ClassVar = Route("GET", "queue", "viewer")
    env: str | None = None
    schedule: str | None = None
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 1000
