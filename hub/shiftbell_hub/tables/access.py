"""Environments, tokens and the hubs that share this store."""

from sqlalchemy import BigInteger, Boolean, Column, Table, Text

from shiftbell_hub.tables.base import metadata

environments = Table(
    "environments",
    metadata,
    Column("name", Text, primary_key=True),
    Column("runs_bytes", BigInteger, nullable=False, default=2**30),
    Column("logs_bytes", BigInteger, nullable=False, default=2 * 2**30),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("env", Text),
    Column("host", Text),  # the one agent name that an enrolled credential may use
    Column("created_at", BigInteger, nullable=False),
    Column("expires_at", BigInteger),
    Column("revoked", Boolean, nullable=False, default=False),
)

hubs = Table(
    "hubs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("started_at", BigInteger, nullable=False),
    Column("seen_at", BigInteger, nullable=False),
)

settings = Table(
    "settings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)
