"""A schedule as this agent holds it."""

from typing import Literal

from msgspec import Struct

from shiftbell.ledger import Ledger
from shiftbell.schedule import Schedule
from shiftbell.times import Millis

type Source = Literal["host", "hub"]


class Job(Struct, frozen=True, gc=False):
    schedule: Schedule  # with its variables and secrets filled in
    secrets: tuple[str, ...] = ()  # masked in all that its runs print
    paused_until: Millis | None = None  # or `shiftbell.ledger.FOREVER`
    needs_permit: bool = False  # one copy at a time: it fires only under `Scheduler.permit`
    fires: bool = True  # false when the hub queues its ticks
    handed: Ledger | None = None  # the queue's ledger, if the hub had its ticks before

    @property
    def has_trigger(self) -> bool:
        schedule = self.schedule
        return bool(schedule.cron or schedule.every or schedule.webhook)


def version_of(schedule: Schedule) -> str:
    return schedule.version or "0.1.0"
