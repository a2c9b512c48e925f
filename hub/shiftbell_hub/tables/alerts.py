"""Where alerts go, what has been said about each subject, and what waits to be delivered."""

from sqlalchemy import BigInteger, Boolean, Column, Index, LargeBinary, Table, Text

from shiftbell_hub.tables.base import Serial, metadata

receivers = Table(
    "alert_receivers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("env", Text),
    Column("url", Text, nullable=False),  # sealed
    Column("service", Text, nullable=False),
    Column("next_attempt_at", BigInteger, nullable=False),
    Column("rested_at", BigInteger, nullable=False, default=0),  # when it may take a full burst
    Column("failures_in_a_row", BigInteger, nullable=False, default=0),
    Column("failed_attempts", BigInteger, nullable=False, default=0),
    Column("delivered", BigInteger, nullable=False, default=0),
    Column("last_delivery", BigInteger),
)

subjects = Table(
    "alert_subjects",
    metadata,
    Column("env", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("raised", Boolean, nullable=False),
    Column("release_at", BigInteger),  # set while a message is held back
    Column("state", LargeBinary, nullable=False),
    Index("alert_subjects_held", "release_at"),
)

deliveries = Table(
    "alert_deliveries",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("receiver", Text, nullable=False),
    Column("stored_at", BigInteger, nullable=False),
    Column("message", LargeBinary, nullable=False),
    Index("alert_deliveries_in_order", "receiver", "id"),
    sqlite_autoincrement=True,
)

graces = Table(
    "alert_graces",
    metadata,
    Column("env", Text, primary_key=True),
    Column("agent", Text, primary_key=True),
    Column("grace", BigInteger, nullable=False),
)
