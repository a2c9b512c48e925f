"""The rules that pick days from a month. Weekdays count from 0 for Sunday."""

from datetime import UTC, date, datetime
from functools import lru_cache

from msgspec import Struct

from shiftbell.cron.fields import Numbers


class Dates(Struct, frozen=True):
    """Days that have one of these numbers, or fall on one of these weekdays."""

    numbers: Numbers = ()
    weekdays: Numbers = ()


class DatesOnWeekdays(Struct, frozen=True):
    """`13 * +FRI`: days that have one of these numbers and also fall on one of these weekdays."""

    numbers: Numbers
    weekdays: Numbers


class FromEnd(Struct, frozen=True):
    """`L` and `L-3`."""

    days_back: int


class NearestWeekday(Struct, frozen=True):
    """`15W` and `LW`: the closest Monday to Friday within the same month."""

    to: Dates | FromEnd


class NthWeekday(Struct, frozen=True):
    """`FRI#3`, or `FRIL` when `nth` is None."""

    weekday: int
    nth: int | None


type DayRule = Dates | DatesOnWeekdays | FromEnd | NearestWeekday | NthWeekday


@lru_cache(maxsize=4096)
def days_in(rule: DayRule, year: int, month: int) -> Numbers:
    first = date(year, month, 1)
    length = 31 if month == 12 else (date(year, month + 1, 1) - first).days
    match rule:
        case Dates(numbers, weekdays):
            return tuple(
                day
                for day in range(1, length + 1)
                if day in numbers or (first.weekday() + day) % 7 in weekdays
            )
        case DatesOnWeekdays(numbers, weekdays):
            return tuple(day for day in days_in(Dates((), weekdays), year, month) if day in numbers)
        case FromEnd(days_back):
            return (length - days_back,) if days_back < length else ()
        case NearestWeekday(to):
            # croniter would move a 31st that the month lacks, so it only gets days that exist.
            days = days_in(to, year, month)
            return days and _ask_croniter(f"{days[0]}W * *", year, month)
        case NthWeekday(weekday, nth):
            return _ask_croniter(f"* * {weekday}#{nth}" if nth else f"* * L{weekday}", year, month)


def _ask_croniter(day_fields: str, year: int, month: int) -> Numbers:
    # Imported here because it takes longer to load than `validate` takes to run.
    from croniter import croniter

    # Every 400 years the calendar repeats, which keeps the search clear of its first and last year.
    start = datetime(2000 + year % 400, month, 1, tzinfo=UTC)
    found = croniter(f"0 12 {day_fields}", start).get_next(datetime)
    return (found.day,) if (found.year, found.month) == (start.year, month) else ()
