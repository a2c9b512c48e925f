"""Who decides that a deployed schedule runs: an agent's own loop, or the hub's work queue."""

from shiftbell.schedule import Schedule


def is_queued(schedule: Schedule) -> bool:
    """The hub makes its runs, from ticks or from another schedule's records."""
    return schedule.dispatch == "queue" or schedule.after is not None


def needs_term(schedule: Schedule) -> bool:
    """Agents fire it themselves, and only one of them may."""
    has_ticks = schedule.cron is not None or schedule.every is not None
    return schedule.singleton and has_ticks and not is_queued(schedule)
