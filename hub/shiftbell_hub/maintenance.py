"""Work on a store from the hub's own host: back up, restore, move and regain access."""

import os
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import delete, func, select

from shiftbell.clock import Clock
from shiftbell.errors import ConflictError, InvalidError, NotFoundError
from shiftbell.private_files import write_private
from shiftbell_hub.backends import sqlite_engine
from shiftbell_hub.bus import Bus
from shiftbell_hub.database import SQLITE_FILE, Database
from shiftbell_hub.environments import environment_names
from shiftbell_hub.keys import KEY_FILE, open_keys
from shiftbell_hub.schema import migrate, require_present_format
from shiftbell_hub.server import ADMIN_TOKEN_FILE, owning, write_admin_token
from shiftbell_hub.settings import get_setting, put_setting
from shiftbell_hub.tables.access import hubs
from shiftbell_hub.tables.base import metadata
from shiftbell_hub.transaction import Tx

ROWS_AT_ONCE = 500


async def back_up(state_dir: Path, url: str | None, file: Path) -> None:
    _require_hub_in(state_dir, KEY_FILE if url else SQLITE_FILE)
    # Made beside its final place and then renamed, so that a failure spares the last backup.
    with TemporaryDirectory(dir=file.parent, prefix=".backup-") as scratch:
        copy, archive = Path(scratch, SQLITE_FILE), Path(scratch, "archive")

        def copy_out(source: Tx) -> None:
            require_present_format(source.connection)
            open_keys(source, state_dir)
            with _sqlite_file(copy) as target:
                _copy(source, target)
                put_setting(target, "restore", "pending")

        await _in_store(state_dir, url, copy_out, writing=False)
        archive.touch(mode=0o600)
        with archive.open("wb") as output:
            with tarfile.open(fileobj=output, mode="w:zst") as tar:
                for path in (copy, state_dir / KEY_FILE, state_dir / ADMIN_TOKEN_FILE):
                    if path.exists():
                        tar.add(path, path.name)
            output.flush()
            os.fsync(output.fileno())
        archive.replace(file)


async def restore(file: Path, state_dir: Path, url: str | None) -> None:
    with owning(state_dir), TemporaryDirectory(dir=state_dir) as scratch:
        try:
            with tarfile.open(file) as tar:
                wanted = [m for m in tar if m.name in (SQLITE_FILE, KEY_FILE, ADMIN_TOKEN_FILE)]
                tar.extractall(scratch, wanted, filter="data")
                tar.getmember(SQLITE_FILE), tar.getmember(KEY_FILE)
        except tarfile.TarError, KeyError, EOFError:
            raise InvalidError(f"{file} is not a whole backup of a Shiftbell hub.") from None

        def copy_in(target: Tx) -> None:
            _fill(target, Path(scratch, SQLITE_FILE))
            for name in (KEY_FILE, ADMIN_TOKEN_FILE):
                if (path := Path(scratch, name)).exists():
                    write_private(state_dir / name, path.read_bytes())

        await _in_store(state_dir, url, copy_in, writing=True)


async def move(state_dir: Path, url: str) -> Path:
    """Return the old store's new name. Under its own, a hub could start on it by mistake."""
    _require_hub_in(state_dir, SQLITE_FILE)
    store = state_dir / SQLITE_FILE
    with owning(state_dir):
        await _in_store(state_dir, url, lambda target: _fill(target, store), writing=True)
        return store.replace(store.with_suffix(".db.moved"))


async def reset_admin(state_dir: Path, url: str | None) -> Path:
    _require_hub_in(state_dir, KEY_FILE if url else SQLITE_FILE)

    def reset(tx: Tx) -> None:
        require_present_format(tx.connection)
        write_admin_token(tx, state_dir, get_setting(tx, "pin") or None)

    await _in_store(state_dir, url, reset, writing=True)
    return state_dir / ADMIN_TOKEN_FILE


def _require_hub_in(state_dir: Path, name: str) -> None:
    if not (state_dir / name).exists():
        raise NotFoundError(f"{state_dir} has no {name}. Name the hub's folder with --state-dir.")


async def _in_store(
    state_dir: Path, url: str | None, work: Callable[[Tx], None], *, writing: bool
) -> None:
    db = Database(state_dir, url, Clock(), Bus())
    try:
        await (db.write(work) if writing else db.read(work))
    finally:
        await db.close()


@contextmanager
def _sqlite_file(path: Path) -> Iterator[Tx]:
    engine = sqlite_engine(path)
    try:
        with engine.begin() as connection:
            connection.exec_driver_sql("BEGIN")
            migrate(connection)
            yield Tx(connection, now=0)
    finally:
        engine.dispose()


def _fill(target: Tx, path: Path) -> None:
    migrate(target.connection)
    if environment_names(target):
        raise ConflictError("That store already holds a hub's data. Use an empty one.")
    with _sqlite_file(path) as source:
        _copy(source, target)


def _copy(source: Tx, target: Tx) -> None:
    for table in metadata.sorted_tables:
        names = table.c.keys()
        query = select(table).execution_options(yield_per=ROWS_AT_ONCE)
        for rows in source.execute(query).partitions():
            target.insert_many(table, names, [tuple(row) for row in rows])
        if target.on_postgresql and (serial := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(table.name, serial.name)
            target.execute(select(func.setval(sequence, func.max(serial))))
    target.execute(delete(hubs))
