"""Crons, documents, records and wire messages.

The names below load on first use, so that importing any one module stays cheap.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shiftbell.cron import Cron, CronError
    from shiftbell.forms.decorator import schedule

__all__ = ["Cron", "CronError", "schedule"]

_HOMES = {
    "Cron": "shiftbell.cron",
    "CronError": "shiftbell.cron",
    "schedule": "shiftbell.forms.decorator",
}


class _Package(ModuleType):
    def __getattribute__(self, name: str) -> object:
        # A plain `__getattr__` would not do: once the module `shiftbell.schedule` is imported,
        # it would hide the decorator.
        if name in _HOMES:
            return getattr(import_module(_HOMES[name]), name)
        return super().__getattribute__(name)


sys.modules[__name__].__class__ = _Package
