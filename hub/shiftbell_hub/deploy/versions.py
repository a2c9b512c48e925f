"""The immutable versions of each schedule. They are shared by all environments."""

import re

import msgspec
from msgspec.structs import replace
from sqlalchemy import bindparam, delete, insert, select

from shiftbell.api.deploying import Version
from shiftbell.errors import ConflictError, NotFoundError
from shiftbell.schedule import Schedule
from shiftbell.times import to_datetime
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.deployments import schedules, versions

FIRST_VERSION = "0.1.0"

_decode = msgspec.msgpack.Decoder(Schedule).decode
_LATEST = select(versions.c.body).join(
    schedules,
    (schedules.c.name == versions.c.schedule) & (schedules.c.version == versions.c.version),
)
_LATEST_OF = _LATEST.where(schedules.c.name == bindparam("name"))
_EXACT = select(versions.c.body).where(
    versions.c.schedule == bindparam("name"), versions.c.version == bindparam("version")
)
_INSERT = insert(versions)


def latest(tx: Tx, name: str) -> Schedule | None:
    """The version that was applied last."""
    body = tx.execute(_LATEST_OF, {"name": name}).scalar()
    return _decode(body) if body else None


def all_latest(tx: Tx, project: str | None = None) -> list[Schedule]:
    query = _LATEST.order_by(schedules.c.name)
    if project is not None:
        query = query.where(schedules.c.name.startswith(f"{project}/", autoescape=True))
    found = map(_decode, tx.execute(query).scalars())
    # SQLite's LIKE ignores case.
    return [one for one in found if project is None or one.name.startswith(f"{project}/")]


def find(tx: Tx, name: str, version: str) -> Schedule | None:
    body = tx.execute(_EXACT, {"name": name, "version": version}).scalar()
    return _decode(body) if body else None


def require(tx: Tx, name: str, version: str | None = None) -> Schedule:
    if schedule := find(tx, name, version) if version else latest(tx, name):
        return schedule
    if version and (known := versions_of(tx, name, limit=5)):
        newest = ", ".join(one.version for one in known)
        raise NotFoundError(f"{name} has no version {version}. Its newest are {newest}.")
    raise NotFoundError(f"The hub has no schedule {name}. Store it with `shiftbell apply -f PATH`.")


def versions_of(tx: Tx, name: str, limit: int = 100) -> list[Version]:
    """Newest first."""
    query = select(versions).where(versions.c.schedule == name).order_by(versions.c.id.desc())
    return [
        Version(_decode(row.body), row.version, to_datetime(row.created_at), row.created_by)
        for row in tx.execute(query.limit(limit))
    ]


def store(tx: Tx, schedule: Schedule, current: Schedule | None, actor: str) -> Schedule:
    """Make this the latest version in place of `current`, and give it back with its number."""
    if current and replace(schedule, version=schedule.version or current.version) == current:
        return current
    if schedule.version is None:
        version = following(current.version) if current and current.version else FIRST_VERSION
        while find(tx, schedule.name, version):
            version = following(version)
        schedule, existing = replace(schedule, version=version), None
    else:
        existing = find(tx, schedule.name, schedule.version)
    if existing is None:
        row = {"schedule": schedule.name, "version": schedule.version, "created_by": actor}
        tx.execute(_INSERT, row | {"body": msgspec.msgpack.encode(schedule), "created_at": tx.now})
    elif existing != schedule:
        raise ConflictError(
            f"{schedule.name} {schedule.version} is already stored with other contents, and a "
            "version never changes. Raise its `version`, or leave that out to have it counted up."
        )
    tx.upsert(schedules, {"name": schedule.name, "version": schedule.version})
    return schedule


def retire(tx: Tx, name: str) -> None:
    """Its versions stay, since records name them."""
    tx.execute(delete(schedules).where(schedules.c.name == name))


def following(version: str) -> str:
    if number := re.search(r"[0-9]+$", version):
        return f"{version[: number.start()]}{int(number[0]) + 1}"
    return f"{version}.1"
