"""The one work queue, which serves invoke, queued schedules and reactions."""

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, Table, Text

from shiftbell_hub.tables.base import Serial, metadata

work = Table(
    "work",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("run_id", Text, nullable=False, unique=True),
    Column("env", Text, nullable=False),
    Column("schedule", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("cause", Text, nullable=False),
    Column("scheduled_at", BigInteger),
    Column("stdin", LargeBinary),
    Column("endpoint", Text),
    Column("queued_at", BigInteger, nullable=False),
    Column("wait", Integer),  # an invoked run that nobody has taken in this time never runs
    Column("state", Text, nullable=False, default="waiting"),  # or running, or unknown
    Column("turn", Integer, nullable=False, default=0),
    Column("worker", Text),  # an identity: who has it, or for whom an invoked run waits
    Column("worker_name", Text),
    Index("work_by_schedule", "env", "schedule"),
    Index("work_by_worker", "env", "worker_name", "id"),
)

# Each invoked run ID stays here, so that a repeated request starts nothing.
invocations = Table(
    "invocations",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("env", Text, nullable=False),
    Column("schedule", Text, nullable=False),
    Column("time", BigInteger, nullable=False),
    Column("agent", Text),  # set once an agent has taken it
    Column("refusal", Text),  # set if none did
)

cancellations = Table(
    "cancellations",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("env", Text, nullable=False),
    Column("worker", Text, nullable=False),
    Column("time", BigInteger, nullable=False),
)

queue_ledgers = Table(
    "queue_ledgers",
    metadata,
    Column("env", Text, primary_key=True),
    Column("schedule", Text, primary_key=True),
    Column("ledger", LargeBinary, nullable=False),  # which ticks have an item or a record
)
