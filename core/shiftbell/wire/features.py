"""What an agent can do, so that an old one is never given a schedule it would misread."""

from collections.abc import Set

from shiftbell.schedule import Schedule

# Each field of a schedule is a feature, so a new field needs no new entry here.
_FIELDS = frozenset(Schedule.__struct_fields__) - {"name", "version", "description", "labels"}
FEATURES = _FIELDS | {"route", "pipeline", "function"}

_PLAIN = Schedule(name="")


def missing_features(schedule: Schedule, features: Set[str]) -> list[str]:
    """The features that the schedule uses and an agent with these lacks."""
    return sorted(name for name in FEATURES - features if _uses(schedule, name))


def _uses(schedule: Schedule, feature: str) -> bool:
    if feature in _FIELDS:
        return bool(getattr(schedule, feature) != getattr(_PLAIN, feature))
    return schedule.task is not None and schedule.task.kind == feature
