"""The format of the agent's database, and how to open it."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shiftbell.errors import ShiftbellError

FILE_NAME = "agent.db"

# A commit rewrites whole pages, so small ones spare SD cards.
PAGE_SIZE = 2048

# Format N is what the first N steps make. Add steps; never change one that was released.
MIGRATIONS: list[tuple[str, ...]] = [
    (
        "CREATE TABLE state (kind TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (kind, key))"
        " WITHOUT ROWID",
        "CREATE TABLE records (seq INTEGER PRIMARY KEY, schedule TEXT, time INTEGER NOT NULL,"
        " count INTEGER NOT NULL, item BLOB NOT NULL)",
        "CREATE TABLE logs (seq INTEGER PRIMARY KEY, schedule TEXT, time INTEGER NOT NULL,"
        " count INTEGER NOT NULL, item BLOB NOT NULL)",
    ),
]


class StoreError(ShiftbellError):
    """The agent's store cannot be opened, read or written."""


def connect(path: Path) -> sqlite3.Connection:
    """Open for writing, in the present format."""
    path.touch(mode=0o600)  # SQLite would make it readable to all
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    try:
        found = format_of(db, path)
        db.execute(f"PRAGMA page_size = {PAGE_SIZE}")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA secure_delete = FAST")
        db.execute("PRAGMA cell_size_check = ON")
        db.execute("PRAGMA cache_size = -512")  # KiB
        if found < len(MIGRATIONS):
            _migrate(db, found)
    except BaseException:
        db.close()
        raise
    return db


def connect_read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, isolation_level=None)


def format_of(db: sqlite3.Connection, path: Path) -> int:
    found: int = db.execute("PRAGMA user_version").fetchone()[0]
    if found > len(MIGRATIONS):
        raise StoreError(
            f"{path} has format {found}, from a newer Shiftbell; this one reads up to format "
            f"{len(MIGRATIONS)}. Upgrade Shiftbell, or use another --state-dir."
        )
    return found


def _migrate(db: sqlite3.Connection, found: int) -> None:
    with transaction(db):
        for step in MIGRATIONS[found:]:
            for statement in step:
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    try:
        yield
        db.execute("COMMIT")  # unlike commit(), this fails if SQLite has rolled back by itself
    except BaseException:
        db.rollback()
        raise


def load_state(db: sqlite3.Connection, kind: str) -> dict[str, bytes]:
    return dict(db.execute("SELECT key, value FROM state WHERE kind = ?", (kind,)))


def put_state(db: sqlite3.Connection, kind: str, key: str, value: bytes | None) -> None:
    if value is None:
        db.execute("DELETE FROM state WHERE kind = ? AND key = ?", (kind, key))
    else:
        db.execute(
            "INSERT INTO state VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET value = excluded.value",
            (kind, key, value),
        )


def is_damage(error: sqlite3.Error) -> bool:
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_full_disk(error: sqlite3.Error) -> bool:
    # Quotas and file size limits show as input/output errors.
    return _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
