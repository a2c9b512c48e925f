"""Time zones, cut into stretches in which the clock is not changed. Times are in seconds."""

from bisect import bisect_left
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from shiftbell.cron.fields import CronError
from shiftbell.cron.pattern import SECONDS_A_DAY
from shiftbell.wording import nearest, quoted

_BLOCK = 128 * SECONDS_A_DAY
_LAST_TIME = 253_370_764_800  # the year 9999, near the end of what `datetime` holds


class Stretch(NamedTuple):
    start: int
    end: int  # the first second after it
    offset: int
    changed_at: int  # when the clock was last changed, which may be before `start`
    shift: int  # by how much: forwards leaves a gap, backwards a fold


def zone_named(name: str) -> tzinfo:
    import zoneinfo

    # `localtime` would make the host's zone matter.
    if name != "localtime":
        try:
            return zoneinfo.ZoneInfo(name)
        except ValueError, OSError, zoneinfo.ZoneInfoNotFoundError, TypeError:
            pass
    example = nearest(name, _zone_names()) or "Europe/Helsinki"
    raise CronError(f"{quoted(name)} is not a time zone. Use an IANA name, such as {example}.")


@lru_cache(maxsize=1)
def _zone_names() -> set[str]:
    import zoneinfo

    return zoneinfo.available_timezones() - {"localtime"}


def stretch_at(zone: tzinfo, time: int) -> Stretch:
    return next(stretch for stretch in _stretches(zone, time // _BLOCK) if time < stretch.end)


@lru_cache(maxsize=1024)
def _stretches(zone: tzinfo, block: int) -> list[Stretch]:
    """`zoneinfo` does not list its changes, so look at each day and bisect where two differ."""

    def offset_at(time: int) -> int:
        moment = datetime.fromtimestamp(min(max(time, -_BLOCK), _LAST_TIME), zone)
        return (moment.utcoffset() or timedelta()) // timedelta(seconds=1)

    def change_in(day: range) -> int:
        before = offset_at(day.start)
        return day.start + bisect_left(day, True, key=lambda time: offset_at(time) != before)

    start, end = block * _BLOCK, (block + 1) * _BLOCK
    # A fold that began just before the block may reach into it.
    days = range(start - 2 * SECONDS_A_DAY, end + 1, SECONDS_A_DAY)
    changes = [
        change_in(range(day, day + SECONDS_A_DAY))
        for day, (before, after) in zip(days, pairwise(map(offset_at, days)), strict=False)
        if before != after
    ]
    return [
        Stretch(max(at, start), until, offset_at(at), at, offset_at(at) - offset_at(at - 1))
        for at, until in pairwise([days.start, *changes, end])
        if max(at, start) < until
    ]
