"""Alembic runs this. The caller owns the connection, and so the transaction."""

from alembic import context

context.configure(**context.config.attributes, render_as_batch=True)
context.run_migrations()
