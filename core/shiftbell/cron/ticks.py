"""Triggers: the instants at which a cron or a period falls due."""

from abc import ABC, abstractmethod
from datetime import tzinfo
from functools import cached_property, lru_cache

from shiftbell.cron.fields import CronError
from shiftbell.cron.parse import parse
from shiftbell.cron.pattern import SEARCH_YEARS, SECONDS_A_DAY, Pattern
from shiftbell.cron.words import pattern_words, period_words
from shiftbell.cron.zones import Stretch, stretch_at, zone_named
from shiftbell.errors import InvalidError
from shiftbell.times import SECOND, Millis
from shiftbell.units import format_duration, parse_duration

MIN_PERIOD = 100

_SEARCH = SEARCH_YEARS * 366 * SECONDS_A_DAY


class Trigger(ABC):
    @abstractmethod
    def next_after(self, time: Millis) -> Millis | None:
        """The first tick strictly later, if there is one."""

    @abstractmethod
    def latest_through(self, time: Millis) -> Millis | None:
        """The last tick at or before `time`, if there is one."""

    @abstractmethod
    def count(self, after: Millis, through: Millis) -> int:
        """How many ticks have `after < tick <= through`, without visiting each."""

    @property
    @abstractmethod
    def words(self) -> str: ...

    @cached_property
    def never_fires(self) -> bool:
        return self.next_after(0) is None


class Periodic(Trigger):
    """Multiples of a period since 1970, so that restarts do not shift them and agents agree."""

    def __init__(self, period: Millis) -> None:
        if period < MIN_PERIOD:
            raise CronError(f"A period is at least {format_duration(MIN_PERIOD)}.")
        self.period = period

    def next_after(self, time: Millis) -> Millis:
        return self.latest_through(time) + self.period

    def latest_through(self, time: Millis) -> Millis:
        return time - time % self.period

    def count(self, after: Millis, through: Millis) -> int:
        return max(through // self.period - after // self.period, 0)

    @property
    def words(self) -> str:
        return period_words(self.period)


class InUtc(Trigger):
    def __init__(self, pattern: Pattern) -> None:
        self.pattern = pattern

    def next_after(self, time: Millis) -> Millis | None:
        tick = self.pattern.next_after(time // SECOND)
        return None if tick is None else tick * SECOND

    def latest_through(self, time: Millis) -> Millis | None:
        tick = self.pattern.latest_through(time // SECOND)
        return None if tick is None else tick * SECOND

    def count(self, after: Millis, through: Millis) -> int:
        return self.pattern.count(after // SECOND, through // SECOND)

    @cached_property
    def words(self) -> str:
        return pattern_words(self.pattern)


class InZone(Trigger):
    """A cron on a clock that is sometimes changed.

    An interval follows the clock as it reads, and so stays evenly spaced. A fixed time runs once:
    when a gap ends, or on the first pass through a fold.
    """

    def __init__(self, pattern: Pattern, zone: tzinfo) -> None:
        self.pattern = pattern
        self.zone = zone

    def next_after(self, time: Millis) -> Millis | None:
        after = time // SECOND
        # No zone is a day away from UTC, so the search can start a day short of the next match.
        reading = self.pattern.next_after(after - SECONDS_A_DAY)
        if reading is None:
            return None
        after = max(after, reading - SECONDS_A_DAY)
        while after < reading + _SEARCH:
            stretch = stretch_at(self.zone, after + 1)
            if self._fires_for_gap(stretch) and stretch.start > after:
                return stretch.start * SECOND
            found = self.pattern.next_after(self._open(stretch, after) + stretch.offset)
            if found is not None and found - stretch.offset < stretch.end:
                return (found - stretch.offset) * SECOND
            after = stretch.end - 1
        return None

    def latest_through(self, time: Millis) -> Millis | None:
        through = time // SECOND
        reading = self.pattern.latest_through(through + SECONDS_A_DAY)
        if reading is None:
            return None
        through = min(through, reading + SECONDS_A_DAY)
        while through > reading - _SEARCH:
            stretch = stretch_at(self.zone, through)
            found = self.pattern.latest_through(through + stretch.offset)
            through = stretch.start - 1
            if found is not None and found - stretch.offset > self._open(stretch, through):
                return (found - stretch.offset) * SECOND
            if self._fires_for_gap(stretch):
                return stretch.start * SECOND
        return None

    def count(self, after: Millis, through: Millis) -> int:
        reached, last, total = after // SECOND, through // SECOND, 0
        while reached < last:
            stretch = stretch_at(self.zone, reached + 1)
            end = min(stretch.end - 1, last)
            total += self._fires_for_gap(stretch) and stretch.start > reached
            total += self.pattern.count(
                self._open(stretch, reached) + stretch.offset, end + stretch.offset
            )
            reached = end
        return total

    @cached_property
    def words(self) -> str:
        return f"{pattern_words(self.pattern)}, {self.zone} time"

    def _fires_for_gap(self, stretch: Stretch) -> bool:
        """Whether the stretch opens with a tick for fixed times that the clock jumped over."""
        if self.pattern.is_interval or stretch.shift <= 0 or stretch.changed_at != stretch.start:
            return False
        reading = stretch.start + stretch.offset
        return self.pattern.count(reading - stretch.shift - 1, reading) > 0

    def _open(self, stretch: Stretch, after: int) -> int:
        """The time, `after` or later, past which every matching reading in the stretch fires."""
        if self.pattern.is_interval or stretch.shift == 0:
            return after
        if stretch.shift > 0:
            return max(after, stretch.changed_at)
        return max(after, stretch.changed_at - stretch.shift - 1)


@lru_cache(maxsize=256)
def period_trigger(period: Millis) -> Trigger:
    return Periodic(period)


@lru_cache(maxsize=16_384)
def cron_trigger(text: str, timezone: str) -> Trigger:
    """Schedules with the same cron share one trigger."""
    zone = None if timezone == "UTC" else zone_named(timezone)
    if text.lstrip().lower().startswith("@every"):
        try:
            return period_trigger(parse_duration(text.lstrip()[len("@every") :].strip()))
        except InvalidError as error:
            raise CronError(f"@every takes a period. {error}") from None
    return InZone(parse(text), zone) if zone else InUtc(parse(text))
