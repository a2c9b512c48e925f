"""Who leads each schedule, and what the hubs know of the agents that could."""

from sqlalchemy import BigInteger, Column, Index, LargeBinary, Table, Text

from shiftbell_hub.tables.base import metadata

terms = Table(
    "terms",
    metadata,
    Column("env", Text, primary_key=True),
    Column("schedule", Text, primary_key=True),
    Column("standing", LargeBinary, nullable=False),
    # Copied from the standing, to be searched by.
    Column("epoch", BigInteger, nullable=False),
    Column("leader", Text, index=True),
    Column("standby", Text, index=True),
    Column("heir", Text, index=True),
    Index("ix_terms_epoch", "env", "epoch"),
)

# Written when an agent's presence changes, never for a heartbeat.
contacts = Table(
    "contacts",
    metadata,
    Column("identity", Text, primary_key=True),
    Column("env", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("abilities", LargeBinary, nullable=False),  # labels and features
    Column("hub_id", Text, nullable=False, index=True),  # the hub that times its silence
    Column("presence", Text, nullable=False),
    Column("epoch", BigInteger, nullable=False),  # the last restore since which it has reported
    Index("ix_contacts_presence", "env", "presence", "name"),
)

contact_labels = Table(
    "contact_labels",
    metadata,
    Column("identity", Text, primary_key=True),
    Column("label", Text, primary_key=True, index=True),  # key=value
)

# Ticks that went to others while a deposed leader may still have thought them its own.
lost_leads = Table(
    "lost_leads",
    metadata,
    Column("env", Text, primary_key=True),
    Column("agent", Text, primary_key=True),
    Column("schedule", Text, primary_key=True),
    Column("after", BigInteger, primary_key=True),
    Column("through", BigInteger),  # set once it leads again
)
