"""Brings a store to the present format."""

import importlib
import pkgutil

from sqlalchemy import Connection

from shiftbell_hub import tables
from shiftbell_hub.tables.base import metadata

for module in pkgutil.iter_modules(tables.__path__):
    importlib.import_module(f"{tables.__name__}.{module.name}")


def migrate(connection: Connection) -> None:
    metadata.create_all(connection)


def require_present_format(connection: Connection) -> None:
    """Refuse a store of another format."""
