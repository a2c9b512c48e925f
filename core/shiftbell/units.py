"""Durations, sizes and times as people type them."""

import re
from datetime import UTC, datetime

from shiftbell.errors import InvalidError
from shiftbell.times import DAY, HOUR, MINUTE, SECOND, Millis, to_millis
from shiftbell.wording import quoted

MAX_DURATION = 36_500 * DAY
MAX_SIZE = 1024**5
MAX_YEAR = 9000

_SPANS = {
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 1),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), SECOND),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), MINUTE),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), HOUR),
    **dict.fromkeys(("d", "day", "days"), DAY),
    **dict.fromkeys(("w", "week", "weeks"), 7 * DAY),
}
_SIZES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024), ("", 1024))
}
_AMOUNT = r"([0-9]{1,18})(?:\.([0-9]{1,9}))?\s*+([a-z]*+)\s*+"
_DURATION = rf"(?:{_AMOUNT}){{1,6}}+"


def _scaled(whole: str, fraction: str, unit: int) -> int:
    return int(whole) * unit + int(fraction.ljust(9, "0")) * unit // 10**9


def parse_duration(text: str) -> Millis:
    """Read `90s`, `1h30m`, `1.5h` or `2 days`. Only zero needs no unit."""
    plain = text.strip().lower()
    if plain == "0":
        return 0
    parts = re.findall(_AMOUNT, plain) if re.fullmatch(_DURATION, plain) else []
    if not parts or any(unit not in _SPANS for _, _, unit in parts):
        raise InvalidError(
            f"{quoted(text)} is not a duration. Write a number and a unit "
            "(ms, s, m, h, d or w), such as 30s or 1h30m."
        )
    span = sum(_scaled(whole, fraction, _SPANS[unit]) for whole, fraction, unit in parts)
    if span > MAX_DURATION:
        raise InvalidError(f"{quoted(text)} is over the limit of {format_duration(MAX_DURATION)}.")
    return span


def format_duration(span: Millis) -> str:
    """The exact span, as `parse_duration` reads it: `1h30m`."""
    text, left = "", abs(span)
    for unit in ("d", "h", "m", "s", "ms"):
        amount, left = divmod(left, _SPANS[unit])
        if amount:
            text += f"{amount}{unit}"
    return f"-{text}" if span < 0 else text or "0s"


def parse_size(text: str) -> int:
    """Read `512MiB`, `1.5GB` or a count of bytes. A bare K, M, G or T counts in 1024s."""
    match = re.fullmatch(_AMOUNT, text.strip().lower())
    if not match or match[3] not in _SIZES:
        raise InvalidError(
            f"{quoted(text)} is not a size. Write a number and a unit, such as 512MiB or 2GB."
        )
    size = _scaled(match[1], match[2] or "", _SIZES[match[3]])
    if size > MAX_SIZE:
        raise InvalidError(f"{quoted(text)} is over the limit of {format_size(MAX_SIZE)}.")
    return size


def format_size(size: int) -> str:
    """The size to one decimal place: `1.5GiB`."""
    for unit in ("TiB", "GiB", "MiB", "KiB"):
        if size >= (scale := _SIZES[unit.lower()]):
            return f"{size / scale:.1f}".removesuffix(".0") + unit
    return f"{size}B"


def parse_time(text: str, now: Millis) -> Millis:
    """Read an ISO 8601 time, `now`, a span back such as `24h`, or the latest `02:00`.

    A time that gives no offset is in UTC.
    """
    plain = text.strip().upper().removesuffix("UTC").rstrip()
    if plain == "NOW":
        return now
    if clock := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?Z?", plain):
        of_day = int(clock[1]) * HOUR + int(clock[2]) * MINUTE + int(clock[3] or 0) * SECOND
        return now - (now - of_day) % DAY
    try:
        moment = datetime.fromisoformat(plain)
    except ValueError:
        return now - _span_back(text)
    if not 1970 <= moment.year <= MAX_YEAR:
        raise InvalidError(f"{quoted(text)} is outside the years 1970 to {MAX_YEAR}.")
    return to_millis(moment if moment.tzinfo else moment.replace(tzinfo=UTC))


def _span_back(text: str) -> Millis:
    try:
        return parse_duration(text.strip().lower().removesuffix("ago"))
    except InvalidError:
        raise InvalidError(
            f"{quoted(text)} is not a time. Write 2027-01-04T02:00:00Z, 2027-01-04, "
            "02:00 for the latest such time in UTC, or 24h for that long ago."
        ) from None
