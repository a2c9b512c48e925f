"""Small pieces of the sentences that users read."""

from collections.abc import Iterable

MAX_QUOTED = 60


def quoted(text: str) -> str:
    """A user's text inside a message: short, on one line, with control characters spelled out."""
    return repr(text if len(text) <= MAX_QUOTED else text[:MAX_QUOTED] + "...")


def listed(items: Iterable[str], word: str = "and") -> str:
    *others, last = items
    return f"{', '.join(others)} {word} {last}" if others else last


def nearest(text: str, choices: Iterable[str]) -> str | None:
    """The choice that `text` is most likely a slip for."""
    from difflib import get_close_matches

    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(text[:MAX_QUOTED].lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
