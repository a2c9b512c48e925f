"""The store as the agent uses it: stage changes, then commit them together."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Concatenate, Self, cast

import aiosqlite

from shiftbell.clock import Clock
from shiftbell.errors import InvalidError
from shiftbell.records import Chunk, Notice, Record
from shiftbell_agent.store import outbox, schema
from shiftbell_agent.store.budget import SMALLEST_MAX_DISK, Budget
from shiftbell_agent.store.commit import Committer, Staged
from shiftbell_agent.store.folder import FolderLock, agent_key
from shiftbell_agent.store.outbox import Lane
from shiftbell_agent.store.salvage import salvage
from shiftbell_agent.store.schema import StoreError

# Seconds until the store commits unasked. A confirmation can wait: the hub repeats it.
ITEM_DELAY = 0.2
CONFIRMATION_DELAY = 2.0
RETRY_DELAY = 5.0


class Database(aiosqlite.Connection):
    async def run[**P, T](
        self,
        work: Callable[Concatenate[sqlite3.Connection, P], T],
        *args: P.args,
        **named: P.kwargs,
    ) -> T:
        """Run a whole transaction in one visit to the thread, where nothing can interleave."""
        return cast(T, await self._execute(work, self._conn, *args, **named))  # type: ignore[no-untyped-call]


@contextmanager
def _in_state_folder(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot use {folder} as the state folder: {error.strerror}. "
            "Choose another with --state-dir."
        ) from None


class Store:
    key: bytes

    def __init__(self, folder: Path, max_disk: int, clock: Clock) -> None:
        self.folder = folder
        self.max_disk = max_disk
        self.problem: str | None = None  # why commits are failing
        self.records_added = 0
        self._clock = clock
        self._path = folder / schema.FILE_NAME
        self._committer = Committer(Budget(folder, max_disk))
        self._staged = Staged()
        self._db: Database | None = None
        self._turn = asyncio.Lock()
        self._next_commit: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False
        self._on_change: list[Callable[[], object]] = []
        self._on_notice: list[Callable[[Notice], object]] = []
        self._early_notices: list[Notice] = []
        with _in_state_folder(folder):
            self._lock = FolderLock(folder)

    @classmethod
    async def open(cls, state_dir: Path, max_disk: int, clock: Clock) -> Self:
        if max_disk < SMALLEST_MAX_DISK:
            raise InvalidError("--max-disk must be at least 1MiB.")
        store = cls(state_dir, max_disk, clock)
        try:
            await store.run(store._committer.prepare)
            copy = (await store.load("outbox")).get("key")
            with _in_state_folder(state_dir):
                store.key = agent_key(state_dir, copy)
            if store.key != copy:
                store.put("outbox", "key", store.key)
        except BaseException:
            await store.close()
            raise
        return store

    async def close(self) -> None:
        """Commit what can be committed, and let go of the folder."""
        if self._closed:
            return
        self.report_loss()
        with suppress(StoreError):
            await self.commit()
        async with self._turn:
            self._closed = True
            self._cancel_timer()
            await self._disconnect()
        self._lock.release()

    @cached_property
    def identity(self) -> str:
        from shiftbell.wire.session import identity_of  # an agent with no hub never needs it

        return identity_of(self.key)

    @property
    def used(self) -> int:
        return self._committer.used

    @property
    def disk_is_full(self) -> bool:
        return self._committer.budget.disk_is_full

    def on_change(self, callback: Callable[[], object]) -> None:
        """Call back when the outbox has grown, or `problem` has changed."""
        self._on_change.append(callback)

    def on_notice(self, callback: Callable[[Notice], object]) -> None:
        """Call back with each notice that the store itself has added, since it was opened."""
        self._on_notice.append(callback)
        while self._early_notices:
            callback(self._early_notices.pop(0))

    async def load(self, kind: str) -> dict[str, bytes]:
        """What is committed of one kind of state."""
        return await self.run(schema.load_state, kind)

    def put(self, kind: str, key: str, value: bytes | None) -> None:
        """Stage a value, or its removal."""
        self._staged.state[kind, key] = value

    def add(self, item: Record | Notice | Chunk) -> None:
        """Stage an item for the outbox. It is committed soon, even if nobody asks."""
        row = outbox.row_of(item)
        if isinstance(item, Chunk):
            self._staged.logs.append(row)
            self._staged.log_bytes += len(row[-1])
        else:
            self._staged.records.append(row)
        self.commit_soon()

    def commit_soon(self) -> None:
        """For staged state that nobody has to wait for."""
        self._commit_within(ITEM_DELAY)

    def confirm(self, lane: Lane, seq: int) -> None:
        """Note the hub's mark. What lies before it may now be forgotten."""
        self._staged.confirmed[lane] = seq
        self._commit_within(CONFIRMATION_DELAY)

    def report_loss(self) -> None:
        """Have the next commit report what was dropped, however recent the last notice is."""
        self._staged.report_loss |= self._committer.has_unreported_loss

    async def room(self) -> None:
        """Wait while much output is staged, so that a flood is held back in its pipe."""
        if self._staged.log_bytes >= self._committer.budget.step:
            with suppress(StoreError):
                await self.commit()

    async def commit(self) -> None:
        """Return once all that is staged is on disk. On failure, all but output stays staged."""
        await asyncio.shield(self._start_commit())

    async def run[**P, T](
        self,
        work: Callable[Concatenate[sqlite3.Connection, P], T],
        *args: P.args,
        **named: P.kwargs,
    ) -> T:
        async with self._turn:
            return await self._run(lambda db: work(db, *args, **named))

    def _start_commit(self) -> asyncio.Task[None]:
        if self._next_commit is None:
            self._next_commit = asyncio.create_task(self._commit())
            # A failure is kept in `problem`, so it is no error that nobody awaits this.
            self._next_commit.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._next_commit

    async def _commit(self) -> None:
        async with self._turn:
            self._next_commit = None
            self._cancel_timer()
            staged, self._staged = self._staged, Staged()
            if not staged:
                return
            now, monotonic = self._clock.now(), self._clock.monotonic()
            try:
                notices = await self._run(
                    lambda db: self._committer.commit(db, staged, now, monotonic)
                )
            except StoreError as error:
                staged.drop_logs()
                staged.extend(self._staged)
                self._staged = staged
                self._commit_within(RETRY_DELAY)
                self._announce(str(error), grew=False)
                raise
            self.records_added += len(staged.records)
            self._notify(notices)
            self._announce(None, grew=bool(staged.records or staged.logs))

    async def _run[T](self, work: Callable[[sqlite3.Connection], T]) -> T:
        if self._closed:
            raise StoreError(f"{self._path} is closed.")
        try:
            try:
                return await (await self._connected()).run(work)
            except sqlite3.Error as error:
                if not schema.is_damage(error):
                    raise
            await self._disconnect()
            notice = await asyncio.to_thread(salvage, self._path, self._clock.now())
            db = await self._connected()
            await db.run(self._committer.prepare)
            self._notify([notice])
            return await db.run(work)
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"Cannot use {self._path}: {error}.") from error

    async def _connected(self) -> Database:
        if self._db is None:
            # Opened here, because aiosqlite leaves its thread behind when opening fails.
            connection = self._connect()
            self._db = Database(lambda: connection, iter_chunk_size=64)
            await asyncio.shield(self._db)
        return self._db

    def _connect(self) -> sqlite3.Connection:
        try:
            return schema.connect(self._path)
        except sqlite3.Error as error:
            if not schema.is_full_disk(error):
                raise
        self._committer.budget.give_up_reserve()  # even opening takes room
        return schema.connect(self._path)

    async def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            await db.close()

    def _notify(self, notices: list[Notice]) -> None:
        for notice in notices:
            self.records_added += 1
            if not self._on_notice:
                self._early_notices = [*self._early_notices[-9:], notice]
            for callback in self._on_notice:
                callback(notice)
            self._announce(self.problem, grew=True)

    def _announce(self, problem: str | None, grew: bool) -> None:
        changed, self.problem = problem != self.problem, problem
        if grew or changed:
            for callback in self._on_change:
                callback()

    def _commit_within(self, delay: float) -> None:
        if self._next_commit is None and not self._closed:
            loop = asyncio.get_running_loop()
            if self._timer is None or self._timer.when() > loop.time() + delay:
                self._cancel_timer()
                self._timer = loop.call_later(delay, self._start_commit)

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
