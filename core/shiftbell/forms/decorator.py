"""`@schedule`.

This file also stands in for Shiftbell in an app's own interpreter, so it keeps to Python 3.9 and
the standard library.
"""

import inspect
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Optional, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_INTERVALS = ("minute", "hourly", "daily", "weekly")
_DAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_TIME_OF_DAY = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?\s*(am|pm)?")
_PAST = re.compile(r"(?:00)?:([0-5][0-9])")


class Registration(NamedTuple):
    function: Callable[..., Any]
    cron: str
    policies: dict[str, Any]
    file: str
    line: int


registrations: list[Registration] = []


def schedule(
    interval: Optional[str] = None,
    *,
    at: Optional[str] = None,
    on: Optional[str] = None,
    cron: Optional[str] = None,
    **policies: Any,
) -> Callable[[Function], Function]:
    """Run the decorated function every `interval`, or on a `cron`. It is returned unchanged.

    Other keywords are a schedule's policies, such as `timeout="10m"` or `catch_up="none"`.
    """
    if callable(interval):
        raise ValueError('@schedule needs a time, such as @schedule(interval="hourly")')
    if cron is None:
        cron = _cron_for(_word("interval", interval), _word("at", at), _word("on", on))
    elif (interval, at, on) != (None, None, None):
        raise ValueError("cron says it all: leave out interval, at and on")
    caller = sys._getframe(1)
    place = caller.f_code.co_filename, caller.f_lineno

    def register(function: Function) -> Function:
        _check_callable(function)
        registrations.append(Registration(function, cron, policies, *place))
        return function

    return register


def _word(keyword: str, value: object) -> Optional[str]:
    if value is None:
        return None
    if not isinstance(value, str):
        raise ValueError(f"{keyword} must be text, not {value!r}")
    return value.strip().lower()


def _cron_for(interval: Optional[str], at: Optional[str], on: Optional[str]) -> str:
    if interval not in _INTERVALS:
        given = "" if interval is None else f", not {interval!r}"
        raise ValueError(f"give a cron, or an interval of minute, hourly, daily or weekly{given}")
    if on is not None and interval != "weekly":
        raise ValueError(f'on={on!r} needs interval="weekly", not {interval!r}')
    if interval == "minute":
        return f"{_past(at, 'seconds past the minute')} * * * * ?"
    if interval == "hourly":
        return f"0 {_past(at, 'minutes past the hour')} * * * ?"
    if interval == "daily":
        return f"{_time_of_day(at)} * * ?"
    return f"{_time_of_day(at)} ? * {_day(on)}"


def _past(at: Optional[str], meaning: str) -> int:
    match = _PAST.fullmatch(":00" if at is None else at)
    if not match:
        raise ValueError(f'with this interval, at gives {meaning}, such as ":30", not {at!r}')
    return int(match[1])


def _time_of_day(at: Optional[str]) -> str:
    match = _TIME_OF_DAY.fullmatch("00:00" if at is None else at)
    if not match or (match[4] and not 1 <= int(match[1]) <= 12):
        raise ValueError(f'at must be a time of day, such as "10:30", not {at!r}')
    hour = int(match[1])
    if match[4]:
        hour = hour % 12 + (12 if match[4] == "pm" else 0)
    return f"{int(match[3] or 0)} {int(match[2])} {hour}"


def _day(on: Optional[str]) -> str:
    for day in _DAYS:
        if on in (day, day[:3]):
            return day[:3].upper()
    given = "" if on is None else f", not {on!r}"
    raise ValueError(f'interval="weekly" needs a day, such as on="saturday"{given}')


def _check_callable(function: Callable[..., Any]) -> None:
    name = getattr(function, "__name__", None)
    if name is None:
        raise ValueError(f"@schedule needs a function with a name, not {function!r}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ValueError(f"{name} yields, so calling it would run none of its code")
    try:
        inspect.signature(function, follow_wrapped=False).bind()
    except TypeError as error:
        raise ValueError(f"{name} is called with no arguments: {error}") from None
