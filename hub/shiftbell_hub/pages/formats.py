"""How values read on a page. These are the templates' filters."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

from markupsafe import Markup, escape

from shiftbell.times import DAY, HOUR, MINUTE, SECOND, Millis, to_millis
from shiftbell.units import format_duration, format_size
from shiftbell.wording import counted

NOTHING = "\N{EN DASH}"

# Controls apart from tabs and line breaks, and the marks that reverse the order of text.
_INVISIBLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_COMMAND = re.compile(r"`(shiftbell [^`]*)`")

# Each state and outcome has a tone and a shape, so that none rests on colour alone.
_LOOKS = {
    state: look
    for look, states in {
        ("good", "check"): "ok succeeded connected ran",
        ("bad", "cross"): "failing failed timed-out not-started interrupted error",
        ("bad", "bar"): "blocked unplaced",
        ("bad", "clock"): "overdue",
        ("warn", "triangle"): "missed warning did-not-run",
        ("warn", "clock"): "waiting",
        ("away", "broken"): "out-of-touch not-reported",
        ("busy", "play"): "running",
        ("quiet", "pause"): "paused",
        ("quiet", "question"): "unknown forgotten",
    }.items()
    for state in states.split()
}


def visible(value: object) -> object:
    """Applied to all that a template prints: spell out what would hide or rearrange text."""
    if type(value) is str and not value.isprintable():
        return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], value)
    return value


def prose(message: str) -> Markup:
    """One of the hub's sentences, with the commands that it suggests set as code."""
    return Markup(_COMMAND.sub(r"<code>\1</code>", str(escape(visible(message)))))


def look(state: str) -> tuple[str, str]:
    return _LOOKS.get(state, ("quiet", "ring"))


def words(state: str) -> str:
    return "OK" if state == "ok" else state.replace("-", " ").capitalize()


def stamp(moment: datetime | None) -> str:
    return moment.astimezone(UTC).isoformat(" ", "seconds")[:19] if moment else NOTHING


def brief(moment: datetime | None, now: datetime) -> str:
    """Today's date goes without saying."""
    return stamp(moment)[11:] if moment and moment.date() == now.date() else stamp(moment)


def span(length: Millis | None) -> str:
    """Rounded to what a reader takes in: `840ms`, `3.2s`, `4m10s`, `2d5h`."""
    if length is None:
        return NOTHING
    if length < SECOND:
        return f"{length}ms"
    if length < 10 * SECOND:
        return f"{length / SECOND:.1f}s"
    unit = SECOND if length < HOUR else MINUTE if length < DAY else HOUR
    return format_duration(length - length % unit)


def relative(moment: datetime | None, now: datetime) -> str:
    if moment is None:
        return "never"
    ahead = to_millis(moment) - to_millis(now)
    if abs(ahead) < SECOND:
        return "now"
    unit = next(unit for unit in (DAY, HOUR, MINUTE, SECOND) if abs(ahead) >= unit)
    length = format_duration(abs(ahead) // unit * unit)
    return f"in {length}" if ahead > 0 else f"{length} ago"


def between(start: datetime | None, end: datetime | None) -> Millis | None:
    return max(0, to_millis(end) - to_millis(start)) if start and end else None


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}\N{HORIZONTAL ELLIPSIS}"


FILTERS: dict[str, Callable[..., object]] = {
    "between": between,
    "brief": brief,
    "clipped": clipped,
    "counted": counted,
    "duration": format_duration,
    "look": look,
    "number": "{:,}".format,
    "prose": prose,
    "relative": relative,
    "size": format_size,
    "span": span,
    "stamp": stamp,
    "words": words,
}
