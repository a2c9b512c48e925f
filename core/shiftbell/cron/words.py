"""A cron in English. The words come from the expanded numbers, so they match the times."""

from collections.abc import Callable
from itertools import groupby

from shiftbell.cron.days import Dates, DatesOnWeekdays, DayRule, FromEnd, NearestWeekday, NthWeekday
from shiftbell.cron.fields import Numbers
from shiftbell.cron.pattern import Pattern
from shiftbell.times import DAY, HOUR, MINUTE, SECOND, Millis
from shiftbell.wording import listed

_MOST_TIMES_LISTED = 6
_WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_ORDINALS = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth", None: "last"}
_UNITS = {"day": DAY, "hour": HOUR, "minute": MINUTE, "second": SECOND, "millisecond": 1}


def period_words(period: Millis) -> str:
    unit = next(unit for unit, span in _UNITS.items() if period % span == 0)
    return _every(period // _UNITS[unit], unit).capitalize()


def pattern_words(pattern: Pattern) -> str:
    times, days = _times(pattern), _days(pattern.days)
    if not days and times[3].isdigit():
        times += " every day"
    parts = [times, days]
    if len(pattern.months) < 12:
        parts.append("in " + _runs(pattern.months, lambda month: _MONTHS[month - 1]))
    if pattern.years:
        parts.append("in " + _numbers(pattern.years))
    words = ", ".join(filter(None, parts))
    if pattern.next_after(-1) is None:
        return f"Never, as there is no such day: {words}"
    return words[0].upper() + words[1:]


def _times(pattern: Pattern) -> str:
    seconds, minutes, hours = pattern.seconds, pattern.minutes, pattern.hours
    second_step, minute_step, hour_step = _step(seconds, 60), _step(minutes, 60), _step(hours, 24)
    if seconds == minutes == (0,) and hour_step and len(hours) > 2:
        return _every(hour_step, "hour")
    if pattern.times_a_day <= _MOST_TIMES_LISTED:
        times = map(pattern.time_of_day, range(pattern.times_a_day))
        return "at " + listed(_clock(time, seconds != (0,)) for time in times)

    if seconds == (0,):
        words = _every(minute_step, "minute") if minute_step else "at " + _named("minute", minutes)
    else:
        words = _every(second_step, "second") if second_step else "at " + _named("second", seconds)
        if minute_step != 1:
            words += " of " + _named("minute", minutes)
        elif not second_step:
            words += " of every minute"

    names_minutes = not minute_step if seconds == (0,) else minute_step != 1
    if hour_step == 1:
        return words + " of every hour" if names_minutes else words
    if hours[-1] - hours[0] == len(hours) - 1:
        first, last = (pattern.time_of_day(index) for index in (0, pattern.times_a_day - 1))
        return f"{words}, from {_clock(first, seconds != (0,))} to {_clock(last, seconds != (0,))}"
    return f"{words} of {_named('hour', hours)}"


def _days(rule: DayRule) -> str:
    """Empty when every day matches."""
    match rule:
        case Dates(numbers, weekdays):
            if len(numbers) == 31 or len(weekdays) == 7:
                return ""
            choices = [f"on {_named('day', numbers)} of the month"] if numbers else []
            if weekdays:
                choices.append(f"on {_weekdays(weekdays)}")
            return " or ".join(choices)
        case DatesOnWeekdays(numbers, weekdays):
            return f"{_days(Dates(numbers))}, but only on {_weekdays(weekdays)}"
        case FromEnd(0):
            return "on the last day of the month"
        case FromEnd(back):
            return f"{back} day{'s' * (back > 1)} before the last day of the month"
        case NearestWeekday(FromEnd(0)):
            return "on the last weekday of the month"
        case NearestWeekday(to):
            return "on the weekday nearest " + _days(to).removeprefix("on ")
        case NthWeekday(weekday, nth):
            return f"on the {_ORDINALS[nth]} {_WEEKDAYS[weekday]} of the month"


def _weekdays(weekdays: Numbers) -> str:
    from_monday = tuple(sorted(weekday or 7 for weekday in weekdays))
    return _runs(from_monday, lambda day: _WEEKDAYS[day % 7])


def _step(values: Numbers, cycle: int) -> int | None:
    """The step, if the values go evenly round from zero. `*/7` minutes do not."""
    step = cycle // len(values)
    even = len(values) > 1 and cycle % step == 0 and values == tuple(range(0, cycle, step))
    return step if even else None


def _every(count: int, unit: str) -> str:
    return f"every {unit}" if count == 1 else f"every {count} {unit}s"


def _clock(time: int, with_seconds: bool) -> str:
    return f"{time // 3600:02}:{time // 60 % 60:02}" + (f":{time % 60:02}" if with_seconds else "")


def _named(unit: str, values: Numbers) -> str:
    return f"{unit}{'s' * (len(values) > 1)} {_numbers(values)}"


def _numbers(values: Numbers) -> str:
    if len(values) > 4 and (step := values[1] - values[0]) > 1:
        evenly_spaced = values == tuple(range(values[0], values[-1] + 1, step))
        if evenly_spaced:
            return f"{values[0]} through {values[-1]} in steps of {step}"
    return _runs(values, str)


def _runs(values: Numbers, name: Callable[[int], str]) -> str:
    """`1 through 4, 8 and 9`."""
    parts = []
    for _, pairs in groupby(enumerate(values), key=lambda pair: pair[1] - pair[0]):
        run = [name(value) for _, value in pairs]
        parts += [f"{run[0]} through {run[-1]}"] if len(run) > 2 else run
    return listed(parts)
