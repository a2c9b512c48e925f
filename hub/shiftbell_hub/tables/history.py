"""What has happened: records, other events, lines, and the totals that keep queries quick.

Records and events share one sequence. They are stored apart so that runs never push out who
changed what.
"""

from sqlalchemy import BigInteger, Boolean, Column, Index, LargeBinary, Table, Text, literal_column

from shiftbell_hub.tables.base import metadata

records = Table(
    "records",
    metadata,
    Column("env", Text, primary_key=True),
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    Column("agent", Text, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("schedule", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("trigger", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("ended_at", BigInteger, nullable=False),
    Column("scheduled_at", BigInteger),
    Column("started_at", BigInteger),
    Column("exit_code", BigInteger),
    Column("attempts", BigInteger, nullable=False),
    Column("ticks", BigInteger, nullable=False),
    Column("through", BigInteger, nullable=False),  # the last tick; with no tick, the end
    Column("clock_synced", Boolean, nullable=False),
    Column("lines", BigInteger, nullable=False),
    Index("records_by_run", "run_id"),
    Index("records_in_order", "env", "schedule", "seq"),
    Index("records_by_tick", "env", "schedule", "through"),
)

# A partial index is used only when the query repeats its condition, with no parameter in it.
# SQLite has no statistics to prefer one by, so such queries also ask for RARE_ORDER.
RARE_ORDER = records.c.through, records.c.scheduled_at
IS_STRETCH = records.c.ticks > literal_column("1")
IS_UNKNOWN = records.c.outcome == literal_column("'unknown'")

for _name, _rare in (("records_of_stretches", IS_STRETCH), ("records_unknown", IS_UNKNOWN)):
    Index(
        _name,
        records.c.env,
        records.c.schedule,
        *RARE_ORDER,
        sqlite_where=_rare,
        postgresql_where=_rare,
    )

events = Table(
    "events",
    metadata,
    Column("env", Text, primary_key=True),
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    Column("family", Text, nullable=False),
    Column("time", BigInteger, nullable=False),
    Column("schedule", Text),
    Column("agent", Text),
    Column("message", Text, nullable=False),
    Column("body", LargeBinary),  # JSON
    Index("events_by_family", "env", "family", "seq"),
)

chunks = Table(
    "chunks",
    metadata,
    Column("env", Text, primary_key=True),
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    Column("agent", Text, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("schedule", Text, nullable=False),
    Column("first_time", BigInteger, nullable=False),
    Column("last_time", BigInteger, nullable=False),
    Column("first_line", BigInteger, nullable=False),
    Column("lines", BigInteger, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Index("chunks_by_run", "run_id", "seq", "first_line"),
    Index("chunks_by_time", "env", "schedule", "last_time", "seq"),
)

usage = Table(
    "usage",
    metadata,
    Column("env", Text, primary_key=True),
    Column("last_seq", BigInteger, nullable=False),
    Column("runs_bytes", BigInteger, nullable=False),
    Column("logs_bytes", BigInteger, nullable=False),
    Column("events", BigInteger, nullable=False),
)

summaries = Table(
    "summaries",
    metadata,
    Column("env", Text, primary_key=True),
    Column("schedule", Text, primary_key=True),
    Column("summary", LargeBinary, nullable=False),
    Column("forgotten_through", BigInteger),  # the latest tick whose record the budget removed
)

rollups = Table(
    "rollups",
    metadata,
    Column("env", Text, primary_key=True),
    Column("span", BigInteger, primary_key=True),  # an hour or a day
    Column("start", BigInteger, primary_key=True),  # it counts the records that ended in it
    Column("schedule", Text, primary_key=True),
    Column("first_seq", BigInteger, nullable=False),  # its records lie within these two
    Column("last_seq", BigInteger, nullable=False),
    Column("runs", BigInteger, nullable=False),
    Column("failures", BigInteger, nullable=False),
    Column("not_run", BigInteger, nullable=False),
    Column("tally", LargeBinary, nullable=False),
    Index("rollups_by_schedule", "env", "schedule", "span", "start"),
)

readers = Table(
    "readers",
    metadata,
    Column("env", Text, primary_key=True),
    Column("schedule", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("position", BigInteger, nullable=False),
    Column("lost", BigInteger, nullable=False),
    Column("moved_at", BigInteger, nullable=False),
)
