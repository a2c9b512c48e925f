"""Phrases that `status` and `why` share."""

from collections.abc import Sequence

from shiftbell.times import SECOND, Millis, format_time
from shiftbell.wording import listed

_NAMED = 3


def when(time: Millis) -> str:
    return format_time(time - time % SECOND)


def some(names: Sequence[str]) -> str:
    """A few names, and a count of the rest."""
    if len(names) <= _NAMED + 1:
        return listed(names)
    return listed([*names[:_NAMED], f"{len(names) - _NAMED:,} others"])
