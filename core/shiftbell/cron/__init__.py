"""Cron expressions: Quartz's six or seven fields, the standard five, and the `@` words."""

from datetime import datetime

from shiftbell.cron.fields import CronError
from shiftbell.cron.ticks import cron_trigger
from shiftbell.errors import InvalidError
from shiftbell.times import to_datetime, to_millis

__all__ = ["Cron", "CronError"]


class Cron:
    """A cron, read in UTC or in a named zone. Raises `CronError` if it is not valid."""

    def __init__(self, text: str, timezone: str = "UTC") -> None:
        self.text = text
        self.timezone = timezone
        self._trigger = cron_trigger(text, timezone)

    def __repr__(self) -> str:
        return f"Cron({self.text!r}, {self.timezone!r})"

    @property
    def words(self) -> str:
        """The times in English, such as `Every 30 seconds`."""
        return self._trigger.words

    def next_after(self, moment: datetime) -> datetime | None:
        """The first tick strictly later, in UTC, or None if it never fires again."""
        if moment.utcoffset() is None:
            raise InvalidError("The moment needs a time zone, such as datetime.now(UTC) has.")
        tick = self._trigger.next_after(to_millis(moment))
        return None if tick is None else to_datetime(tick)
