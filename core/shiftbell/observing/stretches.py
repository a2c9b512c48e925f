"""Records of ticks that did not run: their wording, and what is left when some are taken out."""

import re

from msgspec.structs import replace

from shiftbell.observing.tally import NOT_RUN
from shiftbell.records import Record, Withdrawal
from shiftbell.schedule import Schedule
from shiftbell.times import Millis, format_time
from shiftbell.triggers import Trigger, trigger_of

_WHICH = re.compile(r"the tick at \S+Z|[\d,]+ ticks from \S+Z to \S+Z")


def which_ticks(first: Millis, last: Millis, count: int) -> str:
    if count == 1:
        return f"the tick at {format_time(first)}"
    return f"{count:,} ticks from {format_time(first)} to {format_time(last)}"


def covering(record: Record, trigger: Trigger, after: Millis, through: Millis) -> list[Record]:
    """The same record for the ticks in `(after, through]`, if there are any."""
    if after >= through or not (count := trigger.count(after, through)):
        return []
    first, last = trigger.next_after(after), trigger.latest_through(through)
    assert first is not None and last is not None
    message = _WHICH.sub(which_ticks(first, last, count), record.message, count=1)
    last_tick = last if count > 1 else None
    return [replace(record, message=message, scheduled_at=first, ticks=count, last_tick=last_tick)]


def withdrawal_of(schedule: Schedule, after: Millis, through: Millis) -> Withdrawal:
    times = schedule.cron, schedule.every, schedule.timezone
    return Withdrawal(schedule.name, after, through, *times)


def trigger_in(withdrawal: Withdrawal) -> Trigger | None:
    """Raises `InvalidError` if it cannot be read."""
    name, cron, every = withdrawal.schedule, withdrawal.cron, withdrawal.every
    return trigger_of(Schedule(name=name, cron=cron, every=every, timezone=withdrawal.timezone))


def left_by(withdrawal: Withdrawal, record: Record) -> list[Record]:
    """What still stands of a record that its agent made before the withdrawal."""
    first = record.scheduled_at
    if first is None or record.schedule != withdrawal.schedule or record.outcome not in NOT_RUN:
        return [record]
    last = record.last_tick or first
    if not withdrawal.after < last <= withdrawal.through:
        return [record]
    if first > withdrawal.after:
        return []
    # If the times were changed meanwhile, the new ones give the best count there is.
    trigger = trigger_in(withdrawal)
    return covering(record, trigger, first - 1, withdrawal.after) if trigger else [record]
