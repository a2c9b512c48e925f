"""What an agent can do. An older one is never given a schedule that it would misread."""

from msgspec.structs import fields

from shiftbell.schedule import Schedule

_PLAIN = Schedule(name="")
_COSMETIC = {"name", "version", "description", "labels"}
_FIELDS = tuple(field.name for field in fields(Schedule) if field.name not in _COSMETIC)

# Each field of `Schedule` is a feature, so a new policy needs no bookkeeping here.
FEATURES = frozenset({*_FIELDS, "route", "pipeline"})


def features_needed(schedule: Schedule) -> frozenset[str]:
    needed = {name for name in _FIELDS if getattr(schedule, name) != getattr(_PLAIN, name)}
    if schedule.task:
        needed.add(schedule.task.kind)
    return frozenset(needed)
