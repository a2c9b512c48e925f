"""What the scheduler keeps in the store, and the one task that commits it."""

import asyncio
from collections.abc import Callable

import msgspec
from msgspec import Struct

from shiftbell.clock import Clock
from shiftbell.ledger import Ledger
from shiftbell.records import Cause, Outcome
from shiftbell.schedule import Schedule
from shiftbell.times import SECOND, Millis
from shiftbell_agent.job import Source
from shiftbell_agent.store import Store, StoreError

RETRY_COMMIT_AFTER = SECOND

# The store's kinds, each with what it maps.
ENTRIES = "schedule"  # schedule name -> Entry
PROBLEMS = "problem"  # schedule name or file -> str
CLAIMS = "claim"  # run ID -> Claim
ANSWERED = "answered"  # run ID that a caller chose -> Record
EDITS = "edits"  # name of a schedule of the host's own -> see HostVersions
HOST = "host"  # "boot" -> the kernel's boot ID, "name" and "env" -> the agent's


class Entry(Struct, frozen=True, array_like=True):
    """A schedule that this agent holds or held."""

    outline: Schedule  # name, version, description and timing; nothing that may hold a secret
    source: Source
    since: Millis
    until: Millis | None = None  # when it was taken away
    ledger: Ledger | None = None
    paused_until: Millis | None = None
    needs_permit: bool = False
    fires: bool = True


class Ending(Struct, frozen=True, array_like=True):
    outcome: Outcome
    message: str
    exit_code: int | None = None


class Retry(Struct, frozen=True, array_like=True):
    """All that the next attempt needs, should the agent restart before it."""

    at: Millis
    after: Ending
    stdin: bytes | None
    env: dict[str, str]


class Claim(Struct, array_like=True):
    """A run that has no record yet."""

    schedule: str
    version: str
    source: Source
    trigger: Cause
    scheduled_at: Millis | None
    timeout: Millis | None = None
    named_by_caller: bool = False
    started_at: Millis | None = None
    attempts: int = 0
    lines: int = 0
    process: tuple[int, int] | None = None  # its ID and start time, as IDs are reused
    retry: Retry | None = None


def decode_all[T](stored: dict[str, bytes], kind: type[T]) -> dict[str, T]:
    """Reads what `load` gave, from the store or from a read-only view of it."""
    decoder = msgspec.msgpack.Decoder(kind)
    return {key: decoder.decode(value) for key, value in stored.items()}


class Books:
    def __init__(self, store: Store, clock: Clock, on_trouble: Callable[[], None]) -> None:
        self.store = store
        self.trouble: str | None = None
        """Why commits fail, while they do. `on_trouble` is called when this changes."""
        self._clock = clock
        self._on_trouble = on_trouble
        self._wanted = asyncio.Event()
        self._next: asyncio.Future[bool] = asyncio.Future()
        self._committing = False

    async def load[T](self, kind: str, value_type: type[T]) -> dict[str, T]:
        return decode_all(await self.store.load(kind), value_type)

    def put(self, kind: str, key: str, value: object | None) -> None:
        self.store.put(kind, key, None if value is None else msgspec.msgpack.encode(value))

    def commit(self) -> asyncio.Future[bool]:
        """Ask for a commit of all that is staged. Callers share it; it says whether it worked."""
        self._wanted.set()
        return self._next

    @property
    def at_rest(self) -> bool:
        return not self._committing and (self.trouble is not None or not self._wanted.is_set())

    async def keep_committing(self) -> None:
        while True:
            await self._wanted.wait()
            await self.commit_now()
            if self.trouble:
                self._wanted.set()
                await self._clock.sleep(RETRY_COMMIT_AFTER)

    async def commit_now(self) -> None:
        self._wanted.clear()
        result, self._next = self._next, asyncio.Future()
        self._committing = True
        trouble = None
        try:
            await self.store.commit()
        except StoreError as error:
            trouble = str(error)
        finally:
            self._committing = False
        if not result.done():
            result.set_result(trouble is None)
        was_failing, self.trouble = self.trouble is not None, trouble
        if was_failing != (trouble is not None):
            self._on_trouble()
