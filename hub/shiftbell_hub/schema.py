"""Brings a store to the present format. Formats are Alembic's revisions, numbered from 0001."""

import importlib
import pkgutil
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from shiftbell.errors import ConflictError
from shiftbell_hub import tables
from shiftbell_hub.tables.base import metadata

MIGRATIONS = Path(__file__).with_name("migrations")

for module in pkgutil.iter_modules(tables.__path__):
    importlib.import_module(f"{tables.__name__}.{module.name}")


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection, "target_metadata": metadata})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


def present_format() -> str:
    return ScriptDirectory(MIGRATIONS).get_current_head() or ""


def _is_older(connection: Connection) -> bool:
    stored = MigrationContext.configure(connection).get_current_revision() or ""
    if stored > (present := present_format()):
        raise ConflictError(
            f"The store has format {stored}, from a newer Shiftbell; this one knows up to "
            f"{present}. Upgrade Shiftbell, or restore a backup. The store is untouched."
        )
    return stored < present


def migrate(connection: Connection) -> None:
    if _is_older(connection):
        command.upgrade(alembic_config(connection), "head")


def require_present_format(connection: Connection) -> None:
    if _is_older(connection):
        raise ConflictError("The store has an older format. Start the hub once, to migrate it.")
