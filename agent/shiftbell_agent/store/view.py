"""Reading an agent's store from another process, also while the agent runs."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from shiftbell.errors import NotFoundError
from shiftbell.observing.stretches import left_by
from shiftbell.observing.tally import NOT_RUN
from shiftbell.records import Chunk, Notice, Record, Withdrawal
from shiftbell.times import Millis
from shiftbell_agent.store import outbox, schema
from shiftbell_agent.store.budget import used_bytes
from shiftbell_agent.store.folder import holder_of
from shiftbell_agent.store.outbox import Lane
from shiftbell_agent.store.schema import StoreError

# Rows read at a time. A slow reader must not hold a snapshot, or the journal would grow.
PAGE_ROWS: dict[Lane, int] = {"records": 1000, "logs": 32}

_RECORDS: msgspec.msgpack.Decoder[Record | Notice] = msgspec.msgpack.Decoder(Record | Notice)
_CHUNKS = msgspec.msgpack.Decoder(Chunk)


class Contact(Struct, frozen=True):
    """The last time that the link to the hub opened or closed."""

    name: str
    env: str
    connected: bool  # it means nothing once the agent has died
    time: Millis


def contact_in(state: dict[str, bytes]) -> Contact | None:
    return msgspec.msgpack.decode(state["contact"], type=Contact) if state else None


class StoreView:
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir
        self._path = state_dir / schema.FILE_NAME
        with self._reading():
            self._path.stat()
            self._db = schema.connect_read_only(self._path)
            if schema.format_of(self._db, self._path) == 0:
                raise FileNotFoundError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    @property
    def agent_is_running(self) -> bool:
        if holder := holder_of(self._folder):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(holder, 0)
                return True
        return False

    @property
    def contact(self) -> Contact | None:
        return contact_in(self.load("link"))

    @property
    def backlog(self) -> int:
        """How many records no hub has confirmed."""
        with self._reading():
            confirmed = outbox.position_of(self._db, "records").confirmed
            return outbox.count_after(self._db, "records", confirmed)

    @property
    def used(self) -> int:
        with self._reading():
            return used_bytes(self._db)

    def load(self, kind: str) -> dict[str, bytes]:
        with self._reading():
            return schema.load_state(self._db, kind)

    def records(
        self,
        after: int = 0,
        schedule: str | None = None,
        since: Millis | None = None,
        newest_first: bool = False,
    ) -> Iterator[tuple[int, Record | Notice]]:
        """Sequence numbers and items, less what was withdrawn. `since` goes by when a run ended."""
        withdrawals = None
        for seq, item in self._scan("records", _RECORDS, after, schedule, since, newest_first):
            if isinstance(item, Notice) or item.outcome not in NOT_RUN:
                yield seq, item
                continue
            if withdrawals is None:
                withdrawals = self._withdrawals(after)
            left = [item]
            for made_at, withdrawal in withdrawals.get(item.schedule, ()):
                if left and made_at > seq:
                    left = left_by(withdrawal, left[0])
            yield from ((seq, record) for record in left)

    def chunks(
        self,
        after: int = 0,
        schedule: str | None = None,
        since: Millis | None = None,
        newest_first: bool = False,
    ) -> Iterator[tuple[int, Chunk]]:
        """Sequence numbers and chunks. `since` goes by a chunk's last line."""
        return self._scan("logs", _CHUNKS, after, schedule, since, newest_first)

    def _withdrawals(self, after: int) -> dict[str, list[tuple[int, Withdrawal]]]:
        """By schedule. Stored records stay as they are, since the hub's mark has their checksum."""
        query = "SELECT seq, item FROM records WHERE seq > ? AND schedule IS NULL ORDER BY seq"
        with self._reading():
            rows = self._db.execute(query, (after,)).fetchall()
        found: dict[str, list[tuple[int, Withdrawal]]] = {}
        for seq, item in rows:
            with suppress(ValueError):  # damaged; the hub reports it
                if withdrawal := msgspec.msgpack.decode(item, type=Notice).withdrawal:
                    found.setdefault(withdrawal.schedule, []).append((seq, withdrawal))
        return found

    def _scan[T](
        self,
        lane: Lane,
        decoder: msgspec.msgpack.Decoder[T],
        after: int,
        schedule: str | None,
        since: Millis | None,
        newest_first: bool,
    ) -> Iterator[tuple[int, T]]:
        query = (
            f"SELECT seq, item FROM {lane} WHERE seq > :after AND seq < :before"
            " AND (:schedule IS NULL OR schedule = :schedule)"
            " AND (:since IS NULL OR time >= :since)"
            f" ORDER BY seq {'DESC' if newest_first else 'ASC'} LIMIT {PAGE_ROWS[lane]}"
        )
        bounds = {"after": after, "before": 2**63 - 1, "schedule": schedule, "since": since}
        with self._reading():
            while rows := self._db.execute(query, bounds).fetchall():
                for seq, item in rows:
                    try:
                        decoded = decoder.decode(item)
                    except ValueError:
                        continue  # damaged; the hub reports it
                    yield seq, decoded
                bounds["before" if newest_first else "after"] = rows[-1][0]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError, NotADirectoryError:
            raise NotFoundError(
                f"No agent has stored anything in {self._folder}. Check --state-dir."
            ) from None
        except PermissionError:
            raise StoreError(
                f"Cannot read {self._folder}. Run this as the agent's user, or with sudo."
            ) from None
        except sqlite3.Error as error:
            raise StoreError(f"Cannot read {self._path}: {error}.") from error
