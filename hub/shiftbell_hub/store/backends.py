"""The little that differs between SQLite and PostgreSQL: locks, threads and notifications."""

import asyncio
import logging
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import asyncpg
from sqlalchemy import URL, Connection, Engine, create_engine, event, text
from sqlalchemy.ext.asyncio import create_async_engine

from shiftbell.errors import InvalidError
from shiftbell_hub.store.bus import RESYNC, Bus

log = logging.getLogger(__name__)

READERS = 4


class Backend(Protocol):
    shared: bool  # whether other hubs may use the same store

    async def transact[T](self, work: Callable[[Connection], T], *, writing: bool) -> T: ...

    def announce(self, connection: Connection, topics: set[str]) -> None:
        """Tell the other hubs, if and when the transaction commits."""

    async def listen(self, bus: Bus) -> None:
        """Publish what the other hubs announce."""

    async def close(self) -> None: ...


def sqlite_engine(path: Path) -> Engine:
    path.touch(mode=0o600)
    engine = create_engine(URL.create("sqlite", database=str(path)), pool_size=READERS + 1)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # The driver's own transactions leave out reads and changes to the schema.
        connection.isolation_level = None
        connection.executescript("""
            PRAGMA busy_timeout = 30000;
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL;
            PRAGMA journal_size_limit = 67108864;
            PRAGMA wal_autocheckpoint = 8000;
            PRAGMA cache_size = -8192;
        """)

    return engine


class Sqlite:
    shared = False

    def __init__(self, path: Path) -> None:
        self._engine = sqlite_engine(path)
        self._writer = ThreadPoolExecutor(1, "store-writer")
        self._readers = ThreadPoolExecutor(READERS, "store-reader")

    async def transact[T](self, work: Callable[[Connection], T], *, writing: bool) -> T:
        def transact() -> T:
            with self._engine.begin() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
                return work(connection)

        threads = self._writer if writing else self._readers
        return await asyncio.get_running_loop().run_in_executor(threads, transact)

    def announce(self, connection: Connection, topics: set[str]) -> None:
        """There are no other hubs."""

    async def listen(self, bus: Bus) -> None:
        """There are no other hubs."""

    async def close(self) -> None:
        await asyncio.to_thread(self._writer.shutdown)
        await asyncio.to_thread(self._readers.shutdown)
        self._engine.dispose()


class Postgres:
    shared = True

    _CHANNEL = "shiftbell"
    # One writer at a time across all hubs, as in SQLite. Serial numbers are then in commit
    # order, so a reader cannot step over a row that commits late.
    _TAKE_TURN = text("SELECT pg_advisory_xact_lock(8470)")
    _NOTIFY = text(f"SELECT pg_notify('{_CHANNEL}', unnest(CAST(:payloads AS text[])))")
    _PROBE_SECONDS = 5

    def __init__(self, url: str) -> None:
        self._url = url
        self._origin = uuid.uuid4().hex
        # No overflow, since a connection costs more than waiting for one. The writer has its
        # own, so that it never queues behind reads.
        engine = partial(
            create_async_engine,
            "postgresql+asyncpg://",
            async_creator=self._connect,
            max_overflow=0,
        )
        self._writer = engine(pool_size=1)
        self._readers = engine(pool_size=READERS, isolation_level="REPEATABLE READ")
        self._listener: asyncio.Task[None] | None = None

    async def _connect(self) -> asyncpg.Connection:
        settings = {
            "synchronous_commit": "on",
            # A frozen hub must not keep the others from writing.
            "idle_in_transaction_session_timeout": "20s",
            "jit": "off",
            # A plan is kept, and one made while a table was small would scan it ever after.
            "enable_seqscan": "off",
        }
        try:
            return await asyncpg.connect(self._url, timeout=10, server_settings=settings)
        except asyncpg.ClientConfigurationError, OSError:
            raise
        except ValueError, OverflowError:  # their text may be a piece of the password
            raise InvalidError(
                "The database's URL cannot be read. Write postgresql://USER:PASSWORD@HOST:5432/NAME"
                ", with any / ? # or @ in the password percent-encoded."
            ) from None

    async def transact[T](self, work: Callable[[Connection], T], *, writing: bool) -> T:
        async with (self._writer if writing else self._readers).begin() as connection:
            if writing:
                await connection.execute(self._TAKE_TURN)
            return await connection.run_sync(work)

    def announce(self, connection: Connection, topics: set[str]) -> None:
        if topics:
            connection.execute(self._NOTIFY, {"payloads": [self._origin + t for t in topics]})

    async def listen(self, bus: Bus) -> None:
        listening = await self._subscribe(bus)
        self._listener = asyncio.create_task(self._keep_listening(listening, bus))

    async def _subscribe(self, bus: Bus) -> asyncpg.Connection:
        def heard(_connection: object, _pid: int, _channel: str, payload: str) -> None:
            if not payload.startswith(self._origin):
                bus.publish(payload[len(self._origin) :])

        connection = await self._connect()
        await connection.add_listener(self._CHANNEL, heard)
        return connection

    async def _keep_listening(self, connection: asyncpg.Connection, bus: Bus) -> None:
        try:
            while True:
                await asyncio.sleep(1 if connection.is_closed() else self._PROBE_SECONDS)
                try:
                    if connection.is_closed():
                        connection = await self._subscribe(bus)
                        bus.publish(RESYNC)
                    await connection.execute("SELECT 1", timeout=6 * self._PROBE_SECONDS)
                except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
                    if not connection.is_closed():
                        log.warning("Lost PostgreSQL's notifications: %s", error)
                    connection.terminate()
        finally:
            connection.terminate()

    async def close(self) -> None:
        if self._listener:
            self._listener.cancel()
            await asyncio.wait([self._listener])
        await self._writer.dispose()
        await self._readers.dispose()
