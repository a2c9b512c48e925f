"""What the hub and its agents must agree on about a deployed schedule."""

from collections.abc import Mapping

from shiftbell.schedule import Schedule
from shiftbell.variables import VariableError, names_in_text, resolve
from shiftbell.wire.assignments import Assignment
from shiftbell.wording import listed


def has_ticks(schedule: Schedule) -> bool:
    return schedule.cron is not None or schedule.every is not None


def is_queued(schedule: Schedule) -> bool:
    """The hub makes its runs, from ticks or from another schedule's records."""
    return schedule.dispatch == "queue" or schedule.after is not None


def needs_term(schedule: Schedule) -> bool:
    """Agents fire it themselves, and only one of them may."""
    return schedule.singleton and has_ticks(schedule) and not is_queued(schedule)


def names_in_trigger(schedule: Schedule) -> list[str]:
    return names_in_text(f"{schedule.cron} {schedule.timezone}")


def resolve_assignment(assignment: Assignment, secrets: Mapping[str, str]) -> Schedule:
    """Fill in its variables, and its secrets from these values by stamp."""
    schedule = assignment.schedule
    if shown := [name for name in names_in_trigger(schedule) if name in assignment.secrets]:
        raise VariableError(
            f"A schedule's times are shown to everyone, so {listed(shown)} cannot be a secret."
        )
    if lost := [name for name, stamp in assignment.secrets.items() if stamp not in secrets]:
        raise VariableError(f"This host has lost the secret {listed(lost)}, and waits for the hub.")
    values = {name: secrets[stamp] for name, stamp in assignment.secrets.items()}
    return resolve(schedule, assignment.variables | values)
