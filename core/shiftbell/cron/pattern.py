"""The readings of a wall clock that a cron matches, as seconds since 1970 with no zone.

A day's times are numbered in order, so nothing here ever visits each of them.
"""

from bisect import bisect_right
from collections.abc import Iterator
from datetime import MAXYEAR, MINYEAR, date

from msgspec import Struct

from shiftbell.cron.days import DayRule, days_in
from shiftbell.cron.fields import Numbers

SECONDS_A_DAY = 86_400
# The rarest day, a fifth Monday in February, can be 40 years in coming.
SEARCH_YEARS = 41

_EPOCH_DAY = date(1970, 1, 1).toordinal()
_LAST_DAY = date.max.toordinal()


class Pattern(Struct, frozen=True):
    seconds: Numbers
    minutes: Numbers
    hours: Numbers
    days: DayRule
    months: Numbers
    years: Numbers | None = None
    is_interval: bool = False  # "every so often", as opposed to fixed times of day

    @property
    def times_a_day(self) -> int:
        return len(self.hours) * len(self.minutes) * len(self.seconds)

    def time_of_day(self, index: int) -> int:
        rest, second = divmod(index, len(self.seconds))
        hour, minute = divmod(rest, len(self.minutes))
        return self.hours[hour] * 3600 + self.minutes[minute] * 60 + self.seconds[second]

    def next_after(self, reading: int) -> int | None:
        today, passed = self._locate(reading)
        for day in self._days_from(today, 1):
            index = passed if day == today else 0
            if index < self.times_a_day:
                return self._reading(day, index)
        return None

    def latest_through(self, reading: int) -> int | None:
        today, passed = self._locate(reading)
        for day in self._days_from(today, -1):
            if count := passed if day == today else self.times_a_day:
                return self._reading(day, count - 1)
        return None

    def count(self, after: int, through: int) -> int:
        if through <= after:
            return 0
        first, passed_at_first = self._locate(after)
        last, passed_at_last = self._locate(through)
        total = 0
        for day in self._days_in_years(range(first.year, last.year + 1), first, 1):
            if day > last:
                break
            total += passed_at_last if day == last else self.times_a_day
            total -= passed_at_first if day == first else 0
        return total

    def _reading(self, day: date, index: int) -> int:
        return (day.toordinal() - _EPOCH_DAY) * SECONDS_A_DAY + self.time_of_day(index)

    def _locate(self, reading: int) -> tuple[date, int]:
        """The reading's day, and how many of a day's times are at or before it."""
        day, of_day = divmod(reading, SECONDS_A_DAY)
        passed, per_value = 0, self.times_a_day
        for values, value in (
            (self.hours, of_day // 3600),
            (self.minutes, of_day // 60 % 60),
            (self.seconds, of_day % 60),
        ):
            per_value //= len(values)
            reached = bisect_right(values, value)
            if not reached or values[reached - 1] != value:
                passed += reached * per_value
                break
            passed += (reached - 1) * per_value
        else:
            passed += 1
        if day + _EPOCH_DAY > _LAST_DAY:
            return date.max, self.times_a_day
        return date.fromordinal(max(day + _EPOCH_DAY, 1)), passed

    def _days_from(self, start: date, direction: int) -> Iterator[date]:
        if self.years:
            end = self.years[-1] if direction > 0 else self.years[0]
        else:
            end = min(max(start.year + direction * SEARCH_YEARS, MINYEAR), MAXYEAR)
        return self._days_in_years(range(start.year, end + direction, direction), start, direction)

    def _days_in_years(self, years: range, start: date, direction: int) -> Iterator[date]:
        """The matching days from `start` on, forwards (1) or backwards (-1)."""
        for year in years:
            if self.years and year not in self.years:
                continue
            for month in self.months[::direction]:
                months_on = ((year - start.year) * 12 + month - start.month) * direction
                if months_on < 0:
                    continue
                for day in days_in(self.days, year, month)[::direction]:
                    if months_on or (day - start.day) * direction >= 0:
                        yield date(year, month, day)
