"""One field of a cron, expanded strictly into the numbers it stands for."""

import re
from functools import lru_cache
from typing import NamedTuple, NoReturn

from shiftbell.errors import InvalidError
from shiftbell.wording import quoted

type Numbers = tuple[int, ...]  # sorted

MONTH_NAMES = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
WEEKDAY_NAMES = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")

_TERM = re.compile(r"(?:(?P<all>\*?)|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>[0-9]+))?")


class CronError(InvalidError):
    """A cron that cannot be read. The message names the field, the value and what is allowed."""


class Field(NamedTuple):
    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()

    def refuse(self, text: str, why: str = "") -> NoReturn:
        allowed = f"{self.low}-{self.high}"
        if self.names:
            allowed += f" or {self.names[0]}-{self.names[-1]}"
        raise CronError(
            f"The {self.name} field cannot be {quoted(text)}{why and ': ' + why}. "
            f"It takes {allowed}."
        )

    def number(self, text: str) -> int:
        if text in self.names:
            return self.low + self.names.index(text)
        if not (text.isascii() and text.isdigit() and self.low <= int(text) <= self.high):
            self.refuse(text)
        return int(text)


SECONDS = Field("second", 0, 59)
MINUTES = Field("minute", 0, 59)
HOURS = Field("hour", 0, 23)
DAYS = Field("day-of-month", 1, 31)
MONTHS = Field("month", 1, 12, MONTH_NAMES)
YEARS = Field("year", 1970, 2199)
QUARTZ_WEEKDAYS = Field("weekday", 1, 7, WEEKDAY_NAMES)
UNIX_WEEKDAYS = Field("weekday", 0, 7, WEEKDAY_NAMES)


@lru_cache(maxsize=1024)
def expand(field: Field, text: str, *, quartz: bool) -> Numbers:
    """The numbers in an upper-case list of values, ranges and steps."""
    return tuple(sorted({n for term in text.split(",") for n in _term(field, term, quartz)}))


def _term(field: Field, text: str, quartz: bool) -> list[int]:
    term = _TERM.fullmatch(text)
    if not term or not text or (term["all"] == "" and not quartz):
        field.refuse(text)
    step = int(term["step"] or 1)
    if step == 0:
        field.refuse(text, "a step is at least 1")
    if quartz and step > field.high:
        field.refuse(text, f"a step is at most {field.high}")

    first, last = _bounds(field, term)
    if first <= last:
        return list(range(first, last + 1, step))
    if not quartz or field is YEARS:
        field.refuse(text, "the range runs backwards")
    return [*range(first, field.high + 1), *range(field.low, last + 1)][::step]


def _bounds(field: Field, term: re.Match[str]) -> tuple[int, int]:
    # In five fields 7 is only a second name for Sunday, so an open range stops at Saturday.
    top = 6 if field is UNIX_WEEKDAYS else field.high
    if term["first"] is None:
        return field.low, top
    first = field.number(term["first"])
    if term["last"] is None:
        return first, max(first, top) if term["step"] else first
    if field is UNIX_WEEKDAYS and term["last"] == "SUN" and first > 0:
        return first, 7
    return first, field.number(term["last"])
