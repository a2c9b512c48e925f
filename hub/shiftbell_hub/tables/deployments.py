"""Versions of schedules, where they are deployed, and the values they are deployed with."""

from sqlalchemy import BigInteger, Column, Index, LargeBinary, Table, Text, UniqueConstraint

from shiftbell_hub.tables.base import Serial, metadata

versions = Table(
    "versions",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("schedule", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),  # a Schedule; never changed
    Column("created_at", BigInteger, nullable=False),
    Column("created_by", Text, nullable=False),
    UniqueConstraint("schedule", "version"),
)

schedules = Table(
    "schedules",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Text, nullable=False),  # the one that was applied last
)

deployments = Table(
    "deployments",
    metadata,
    Column("env", Text, primary_key=True),
    Column("schedule", Text, primary_key=True),
    Column("state", LargeBinary, nullable=False),  # a Stored of deployments.py
    Column("stamp", Text, nullable=False),  # new with each change of the row
)

deployment_changes = Table(
    "deployment_changes",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("env", Text, nullable=False),
    Column("schedule", Text, nullable=False),
    Column("time", BigInteger, nullable=False),
    Column("action", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("state", LargeBinary),  # the deployment from then on; none once undeployed
    Index("deployment_changes_by_schedule", "env", "schedule", "id"),
)

revisions = Table(
    "revisions",
    metadata,
    Column("env", Text, primary_key=True),
    Column("stamp", Text, nullable=False),  # new with each change of its deployments
)

variables = Table(
    "variables",
    metadata,
    Column("env", Text, primary_key=True),  # empty for a value that serves every environment
    Column("name", Text, primary_key=True),  # project/name
    Column("value", Text),  # none for a secret
    Column("sealed", Text),
    Column("stamp", Text, nullable=False, unique=True),
    Column("updated_at", BigInteger, nullable=False),
    Column("updated_by", Text, nullable=False),
)
