"""Runs store functions in transactions. Writes that wait together share one commit."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, Concatenate

import asyncpg
from sqlalchemy import Connection, exc

from shiftbell.addresses import check_database_url
from shiftbell.clock import Clock
from shiftbell.errors import InvalidError, UnavailableError
from shiftbell_hub.store.backends import Backend, Postgres, Sqlite
from shiftbell_hub.store.bus import Bus
from shiftbell_hub.store.transaction import Tx

SQLITE_FILE = "hub.db"
# A commit takes on no more writes after this long, so that the first is not kept waiting.
GROUP_SECONDS = 0.02


@dataclass(slots=True)
class _Write:
    function: Callable[[Tx], Any]
    done: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class Database:
    def __init__(self, state_dir: Path, url: str | None, clock: Clock, bus: Bus) -> None:
        self._backend: Backend = (
            Postgres(check_database_url(url)) if url else Sqlite(state_dir / SQLITE_FILE)
        )
        self.shared = self._backend.shared
        self._clock = clock
        self._bus = bus
        self._waiting: deque[_Write] = deque()
        self._writer: asyncio.Task[None] | None = None

    async def listen(self) -> None:
        with _plain_errors():
            await self._backend.listen(self._bus)

    async def close(self) -> None:
        if self._writer:
            await self._writer
        await self._backend.close()

    async def read[**P, T](
        self, function: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        def work(connection: Connection) -> T:
            return function(Tx(connection, self._clock.now()), *args, **kwargs)

        with _plain_errors():
            # Shielded, because a statement that is cut short costs its connection.
            return await asyncio.shield(self._backend.transact(work, writing=False))

    async def write[**P, T](
        self, function: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Return once it is durable. If the caller is cancelled, the write still happens."""
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Write(lambda tx: function(tx, *args, **kwargs), done))
        self._writer = self._writer or asyncio.create_task(self._write_all())
        with _plain_errors():
            return await done

    async def _write_all(self) -> None:
        while self._waiting:
            group = [self._waiting.popleft()]
            try:
                topics = await self._backend.transact(partial(self._apply, group), writing=True)
            except Exception as error:  # noqa: BLE001 - handed to each caller
                topics = set()
                for write in group:
                    write.error = error
            for topic in topics:
                # Not called from here, so that a failing callback cannot stop the writer.
                asyncio.get_running_loop().call_soon(self._bus.publish, topic)
            for write in group:
                if write.done.cancelled():
                    continue
                if write.error:
                    write.done.set_exception(write.error)
                else:
                    write.done.set_result(write.result)
        self._writer = None

    def _apply(self, group: list[_Write], connection: Connection) -> set[str]:
        topics: set[str] = set()
        deadline = monotonic() + GROUP_SECONDS
        alone = not self._waiting
        for write in group:
            tx = Tx(connection, self._clock.now())
            try:
                with nullcontext() if alone else _savepoint(connection):
                    write.result = write.function(tx)
                topics |= tx.topics
            except Exception as error:
                # After an operational error, such as a full disk, the whole transaction is gone.
                if alone or isinstance(error, exc.OperationalError):
                    raise
                write.error = error
            if not alone and self._waiting and monotonic() < deadline:
                group.append(self._waiting.popleft())
        self._backend.announce(connection, topics)
        return topics


@contextmanager
def _savepoint(connection: Connection) -> Iterator[None]:
    """`begin_nested` names each one anew, so that each would be compiled and prepared afresh."""
    connection.exec_driver_sql("SAVEPOINT one_write")
    try:
        yield
    except exc.OperationalError:
        raise
    except Exception:
        connection.exec_driver_sql("ROLLBACK TO SAVEPOINT one_write")
        raise
    connection.exec_driver_sql("RELEASE SAVEPOINT one_write")


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Tell bad values from a store that is away, and keep SQL and its values out of messages."""
    try:
        yield
    except exc.IntegrityError, exc.ProgrammingError:
        raise
    except exc.DBAPIError as error:
        if str(getattr(error.orig, "sqlstate", "")).startswith("22"):
            raise InvalidError("A value is out of range or holds a NUL character.") from error
        raise UnavailableError(f"The hub's database failed: {error.orig}") from error
    except OverflowError as error:
        raise InvalidError("A number is out of range.") from error
    except (OSError, exc.TimeoutError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        raise UnavailableError(f"The hub's database cannot be reached: {error}") from error
