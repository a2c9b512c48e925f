"""Single values that all hubs of a store share."""

from sqlalchemy import select

from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.access import settings


def get_setting(tx: Tx, name: str) -> str | None:
    value: str | None = tx.scalar(select(settings.c.value).where(settings.c.name == name))
    return value


def put_setting(tx: Tx, name: str, value: str) -> None:
    tx.upsert(settings, {"name": name, "value": value})
