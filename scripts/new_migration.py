"""Draft the hub's next migration from changes to its tables: new_migration.py "What changes"."""

import sys

from alembic import command
from sqlalchemy import create_engine

from shiftbell_hub.schema import alembic_config, migrate, present_format

with create_engine("sqlite://").begin() as connection:
    migrate(connection)
    number = f"{int(present_format() or 0) + 1:04}"
    command.revision(alembic_config(connection), sys.argv[1], autogenerate=True, rev_id=number)
