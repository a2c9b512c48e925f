"""What an agent keeps on disk: keyed state, and the outbox of records and output."""

from shiftbell_agent.store.budget import DEFAULT_MAX_DISK, SMALLEST_MAX_DISK
from shiftbell_agent.store.schema import StoreError
from shiftbell_agent.store.view import StoreView
from shiftbell_agent.store.writer import Store

__all__ = ["DEFAULT_MAX_DISK", "SMALLEST_MAX_DISK", "Store", "StoreError", "StoreView"]
