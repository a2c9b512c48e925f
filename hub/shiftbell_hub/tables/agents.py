"""Agents, how far their outboxes are stored, and what they last said about themselves."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, Table, Text

from shiftbell_hub.tables.base import metadata

# Rows are never deleted: without its marks, an agent that came back would be stored twice.
agents = Table(
    "agents",
    metadata,
    Column("identity", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("env", Text, nullable=False),
    Column("labels", Text, nullable=False),  # JSON
    Column("version", Text, nullable=False),
    Column("features", Text, nullable=False),  # with spaces between
    Column("removed", Boolean, nullable=False, default=False),
    Column("hub_id", Text),  # the hub that holds its link, if that hub is alive
    Column("process", Text),
    Column("link_id", Text),
    Column("connected_at", BigInteger),
    Column("last_contact", BigInteger, nullable=False),
    Column("skew", BigInteger, nullable=False, default=0),  # its clock minus the hub's
    Column("backlog", BigInteger, nullable=False, default=0),
    Column("disk_used", BigInteger, nullable=False, default=0),
    Column("disk_budget", BigInteger, nullable=False, default=0),
    Column("problem", Text),
    Column("marks", LargeBinary),
    Index("agents_by_name", "env", "name"),
)

holdings = Table(
    "holdings",
    metadata,
    Column("identity", Text, primary_key=True),
    Column("schedule", Text, primary_key=True),
    Column("version", Text),
    Column("own", LargeBinary),  # the schedule, if it is the host's own
    Column("problem", Text),
    Column("changed_at", BigInteger, nullable=False),
    Index("holdings_by_schedule", "schedule"),
)

runs_in_flight = Table(
    "runs_in_flight",
    metadata,
    Column("identity", Text, primary_key=True),
    Column("run_id", Text, primary_key=True),
    Column("schedule", Text, nullable=False),
    Column("scheduled_at", BigInteger),
    Column("started_at", BigInteger),
    Column("attempt", Integer, nullable=False),
)
