"""When a schedule falls due, in ticks and in words."""

import zlib
from collections.abc import Mapping

from msgspec import structs

from shiftbell.cron.ticks import Trigger, cron_trigger, period_trigger
from shiftbell.records import Cause
from shiftbell.schedule import Schedule
from shiftbell.times import Millis
from shiftbell.variables import VariableError, names_in_text, resolve
from shiftbell.wording import counted, listed

__all__ = ["Trigger", "cause_of", "describe", "jitter_offset", "resolve_times", "trigger_of"]


def trigger_of(schedule: Schedule) -> Trigger | None:
    """The ticks of a resolved schedule, or None if it has none. Raises `CronError`."""
    if schedule.cron is not None:
        return cron_trigger(schedule.cron, schedule.timezone)
    if schedule.every is not None:
        return period_trigger(schedule.every)
    return None


def cause_of(schedule: Schedule) -> Cause:
    """What the records of its ticks give as their trigger."""
    return "every" if schedule.cron is None else "cron"


def resolve_times(schedule: Schedule, values: Mapping[str, str]) -> Schedule | None:
    """For showing times: only the cron and zone are resolved. None if they lack a value."""
    bare = Schedule(
        name=schedule.name,
        cron=schedule.cron,
        timezone=schedule.timezone,
        variable_defaults=schedule.variable_defaults,
    )
    try:
        bare = resolve(bare, values)
    except VariableError as error:
        if error.missing:
            return None
        raise
    return structs.replace(schedule, cron=bare.cron, timezone=bare.timezone)


def jitter_offset(schedule: Schedule, agent_name: str) -> Millis:
    """How long after each tick this agent starts it. The same on every start and every host."""
    if not schedule.jitter:
        return 0
    checksum = zlib.crc32(f"{agent_name}\n{schedule.name}".encode())
    # The golden-ratio multiplier spreads names that differ in one character, as hosts' do.
    return (checksum * 0x9E3779B1 % 2**32) * (schedule.jitter + 1) >> 32


def describe(schedule: Schedule, resolved: Schedule | None = None) -> str:
    """Such as `Every 30 seconds (0/30 * * * * ?, from close-cron)`.

    `resolved` is the schedule with its variables filled in, or None if that was not possible.
    """
    sources = names_in_text(schedule.cron or "")
    if resolved is None and (needed := sources + names_in_text(schedule.timezone)):
        return f"No times until there is a value for {listed(needed)}"
    shown = resolved or schedule
    if trigger := trigger_of(shown):
        words = trigger.words
        if shown.repeat_count:
            words += f", for {counted(shown.repeat_count, 'run')} after the agent starts"
        if shown.cron is None:
            return words
        origin = f", from {listed(sources)}" if sources else ""
        return f"{words} ({' '.join(shown.cron.split())}{origin})"
    if after := shown.after:
        outcomes = f" {listed(after.outcomes, 'or')}" if after.outcomes else ""
        return f"After each{outcomes} record of {after.schedule}"
    if webhook := schedule.webhook:
        return f"On each request to {webhook.listen}{webhook.path}"
    return "Only when asked"
