"""Work on a store from the hub's own host: back up, restore, move and regain access."""

import os
import tarfile
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import delete, func, select

from shiftbell.clock import Clock
from shiftbell.errors import ConflictError, InvalidError, NotFoundError
from shiftbell.private_files import replace_durably, write_private
from shiftbell_hub.access.keys import KEY_FILE, open_keys
from shiftbell_hub.environments import environment_names
from shiftbell_hub.schema import migrate, require_present_format
from shiftbell_hub.server import ADMIN_TOKEN_FILE, LOCK_FILE, owning, write_admin_token
from shiftbell_hub.store.backends import sqlite_engine
from shiftbell_hub.store.bus import Bus
from shiftbell_hub.store.database import SQLITE_FILE, Database
from shiftbell_hub.store.settings import get_setting, put_setting
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.access import hubs
from shiftbell_hub.tables.base import metadata

ROWS_AT_ONCE = 500
BACKED_UP = (SQLITE_FILE, KEY_FILE, ADMIN_TOKEN_FILE)


async def back_up(state_dir: Path, url: str | None, file: Path) -> None:
    _require_hub_in(state_dir, url)
    file = _place_for_backup(file, state_dir)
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
        _pack(archive, [copy, state_dir / KEY_FILE, state_dir / ADMIN_TOKEN_FILE])
        replace_durably(archive, file)


async def restore(file: Path, state_dir: Path, url: str | None) -> None:
    with _giving_back(state_dir), owning(state_dir), TemporaryDirectory(dir=state_dir) as scratch:
        _unpack(file, Path(scratch))
        key = state_dir / KEY_FILE
        if key.exists() and key.read_bytes() != Path(scratch, KEY_FILE).read_bytes():
            raise ConflictError(f"{key} is the key of another hub. Restore into a new folder.")

        def copy_in(target: Tx) -> None:
            _fill(target, Path(scratch, SQLITE_FILE))
            for name in (KEY_FILE, ADMIN_TOKEN_FILE):
                if (path := Path(scratch, name)).exists():
                    write_private(state_dir / name, path.read_bytes())

        await _in_store(state_dir, url, copy_in, writing=True)


async def move(state_dir: Path, url: str) -> Path:
    """Return the old store's new name. Under its own, a hub could start on it by mistake."""
    _require_hub_in(state_dir, None)
    store = state_dir / SQLITE_FILE

    def copy_in(target: Tx) -> None:
        _fill(target, store)
        open_keys(target, state_dir)

    with owning(state_dir):
        await _in_store(state_dir, url, copy_in, writing=True)
        return store.replace(store.with_suffix(".db.moved"))


async def reset_admin(state_dir: Path, url: str | None) -> Path:
    _require_hub_in(state_dir, url)

    def reset(tx: Tx) -> None:
        require_present_format(tx.connection)
        open_keys(tx, state_dir)
        write_admin_token(tx, state_dir, get_setting(tx, "pin") or None)

    with _giving_back(state_dir):
        await _in_store(state_dir, url, reset, writing=True)
    return state_dir / ADMIN_TOKEN_FILE


def _require_hub_in(state_dir: Path, url: str | None) -> None:
    # Listed, so that a folder which this user may not enter is not taken for an empty one.
    if KEY_FILE not in (os.listdir(state_dir) if state_dir.is_dir() else []):
        raise NotFoundError(f"{state_dir} has no {KEY_FILE}. Name the hub's with --state-dir.")
    if not (url or (state_dir / SQLITE_FILE).exists()):
        raise NotFoundError(f"{state_dir} has no {SQLITE_FILE}. Name its store with --database.")


@contextmanager
def _giving_back(state_dir: Path) -> Iterator[None]:
    """What is written under sudo goes to the folder's owner, or the hub could not start again."""
    try:
        yield
    finally:
        for path in (state_dir / name for name in (*BACKED_UP, LOCK_FILE)):
            if os.geteuid() == 0 and path.exists():
                folder = state_dir.stat()
                os.lchown(path, folder.st_uid, folder.st_gid)


def _place_for_backup(file: Path, state_dir: Path) -> Path:
    place = file.resolve()
    if not place.parent.is_dir():
        raise InvalidError(f"There is no folder {place.parent} to write the backup in.")
    is_the_hubs = place.parent == state_dir.resolve() and place.name in BACKED_UP
    if is_the_hubs or (file.exists() and not file.is_file()):
        raise InvalidError(f"A backup cannot take the place of {file}. Name a file of its own.")
    return place


def _pack(archive: Path, paths: list[Path]) -> None:
    archive.touch(mode=0o600)
    checked: dict[int, int] = {zstd.CompressionParameter.checksum_flag: True}
    with tarfile.open(archive, "w:zst", options=checked, dereference=True) as tar:
        for path in filter(Path.exists, paths):
            tar.add(path, path.name)


def _unpack(archive: Path, folder: Path) -> None:
    try:
        with zstd.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            tar.extractall(folder, (m for m in tar if m.name in BACKED_UP), filter="data")
            tar.getmember(SQLITE_FILE), tar.getmember(KEY_FILE)
            stream.seek(0, os.SEEK_END)  # the checksum comes last
    except tarfile.TarError, zstd.ZstdError, KeyError, EOFError:
        raise InvalidError(f"{archive} is not a whole backup of a Shiftbell hub.") from None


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
