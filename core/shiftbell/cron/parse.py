"""The text of a cron, read by the rules of its dialect."""

import re

from shiftbell.cron import fields
from shiftbell.cron.days import Dates, DatesOnWeekdays, DayRule, FromEnd, NearestWeekday, NthWeekday
from shiftbell.cron.fields import WEEKDAY_NAMES, CronError, Numbers, expand
from shiftbell.cron.pattern import Pattern
from shiftbell.wording import listed, quoted

MAX_CRON_LENGTH = 1024

SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}

_NUMBERED_WEEKDAY = re.compile(r"(?<![#/0-9])[0-9]+")


def parse(text: str) -> Pattern:
    if len(text) > MAX_CRON_LENGTH:
        raise CronError(f"A cron has at most {MAX_CRON_LENGTH} characters.")
    text = text.strip()
    if text.startswith("@"):
        if text.lower() not in SHORTHANDS:
            choices = listed([*SHORTHANDS, "@every 5m"], "or")
            raise CronError(f"{quoted(text)} is not a cron. Use {choices}.")
        text = SHORTHANDS[text.lower()]
    if text.upper().startswith(("TZ=", "CRON_TZ=")):
        raise CronError("A cron cannot name its zone. Give the schedule a `timezone`.")

    parts = text.upper().split()
    if len(parts) == 5:
        minute, hour, day, month, weekday = parts
        return _pattern("0", minute, hour, _unix_days(day, weekday), month, "*", quartz=False)
    if len(parts) in (6, 7):
        second, minute, hour, _, month, _, year = [*parts, "*"][:7]
        return _pattern(second, minute, hour, _quartz_days(parts), month, year, quartz=True)
    raise CronError(
        "A cron has 5 fields (minute, hour, day of month, month, weekday), or 6 with seconds "
        f"first, or 7 with a year last. {quoted(text)} has {len(parts)}."
    )


def _pattern(
    second: str, minute: str, hour: str, days: DayRule, month: str, year: str, *, quartz: bool
) -> Pattern:
    seconds = expand(fields.SECONDS, second, quartz=quartz)
    minutes = expand(fields.MINUTES, minute, quartz=quartz)
    hours = expand(fields.HOURS, hour, quartz=quartz)
    stepped_minutes = "/" in minute and len(minutes) > 1
    return Pattern(
        seconds,
        minutes,
        hours,
        days,
        months=expand(fields.MONTHS, month, quartz=quartz),
        years=None if year == "*" else expand(fields.YEARS, year, quartz=quartz),
        is_interval=len(hours) == 24 or len(minutes) == 60 or stepped_minutes,
    )


def unix_weekdays(text: str) -> Numbers:
    return tuple(sorted({n % 7 for n in expand(fields.UNIX_WEEKDAYS, text, quartz=False)}))


def _unix_days(day: str, weekday: str) -> DayRule:
    needs_both = weekday.startswith("+")
    day, weekday = day.replace("?", "*"), weekday.removeprefix("+").replace("?", "*")
    numbers, weekdays = expand(fields.DAYS, day, quartz=False), unix_weekdays(weekday)
    if _is_open(weekday) or (needs_both and len(weekdays) == 7):
        return Dates(numbers)
    if _is_open(day) or (needs_both and len(numbers) == 31):
        return Dates((), weekdays)
    return DatesOnWeekdays(numbers, weekdays) if needs_both else Dates(numbers, weekdays)


def _is_open(field: str) -> bool:
    """Whether a day field leaves the choice to the other one. `1-31` does not."""
    return any(re.fullmatch(r"\*(/0*1)?", term) for term in field.split(","))


def _quartz_days(parts: list[str]) -> DayRule:
    day, weekday = parts[3], parts[5]
    if day == weekday == "?":
        raise CronError("The day-of-month and weekday fields cannot both be '?'. Make one '*'.")
    if day == "?":
        return _quartz_weekdays(weekday)
    if weekday in ("?", "*"):
        return _quartz_dates(day)
    if day != "*":
        raise CronError(
            f"The day-of-month field is {quoted(day)} and the weekday field is {quoted(weekday)}, "
            "but six or seven fields take only one of them. Make the other '?'."
        )
    if _NUMBERED_WEEKDAY.search(weekday):
        raise CronError(_ambiguous(parts))
    return _quartz_weekdays(weekday)


def _ambiguous(parts: list[str]) -> str:
    def spelled(sunday: int) -> str:
        weekday = _NUMBERED_WEEKDAY.sub(
            lambda number: WEEKDAY_NAMES[(fields.UNIX_WEEKDAYS.number(number[0]) - sunday) % 7],
            parts[5],
        )
        return " ".join([*parts[:3], "?", parts[4], weekday, *parts[6:]])

    has_zero = 0 in map(int, _NUMBERED_WEEKDAY.findall(parts[5]))
    quartz = "; Quartz has no weekday 0" if has_zero else f", or '{spelled(1)}' for Quartz's"
    return (
        f"The weekday field {quoted(parts[5])} is ambiguous without a '?': 1 is Monday in Spring "
        f"and Sunday in Quartz. Write '{spelled(0)}' for Spring's meaning{quartz}."
    )


def _quartz_dates(text: str) -> DayRule:
    if last := re.fullmatch(r"L(?:-([0-9]+))?(W?)", text):
        rule = FromEnd(int(last[1] or 0))
        if rule.days_back > 30:
            fields.DAYS.refuse(text, "L counts back at most 30 days")
        return NearestWeekday(rule) if last[2] else rule
    if near := re.fullmatch(r"([0-9]+)W", text):
        return NearestWeekday(Dates((fields.DAYS.number(near[1]),)))
    if "," in text and re.search("[LW]", text):
        fields.DAYS.refuse(text, "L and W cannot be part of a list")
    return Dates(expand(fields.DAYS, text, quartz=True))


def _quartz_weekdays(text: str) -> DayRule:
    field = fields.QUARTZ_WEEKDAYS
    if text == "L":  # alone, it is the last day of the week
        text = "SAT"
    if last := re.fullmatch(r"(\w+)L", text):
        return NthWeekday(field.number(last[1]) - 1, None)
    if nth := re.fullmatch(r"(\w+)#([1-5])", text):
        return NthWeekday(field.number(nth[1]) - 1, int(nth[2]))
    if "#" in text:
        field.refuse(text, "# stands between one weekday and a week from 1 to 5")
    return Dates(weekdays=tuple(n - 1 for n in expand(field, text, quartz=True)))
