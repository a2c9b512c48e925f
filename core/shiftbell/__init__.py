"""Crons, documents, records and wire messages.

The names below load on first use, so that importing any one module stays cheap.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shiftbell.cron import Cron, CronError

__all__ = ["Cron", "CronError"]

_HOMES = {"Cron": "shiftbell.cron", "CronError": "shiftbell.cron"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
