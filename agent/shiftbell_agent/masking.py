"""Hides secrets in a stream of output, also when one arrives split across reads."""

from collections.abc import Iterable

MASK = "***"
SHORTEST_MASKED_LINE = 4  # of a secret with several lines; a lone `}` would match everywhere


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._needles = [needle.encode(errors="surrogateescape") for needle in _needles(secrets)]
        self._held = [b""] * len(self._needles)

    def feed(self, data: bytes, *, last: bool = False) -> bytes:
        """The masked data, less an end that may turn out to be the start of a secret."""
        for index, needle in enumerate(self._needles):
            data = (self._held[index] + data).replace(needle, MASK.encode())
            cut = len(data) if last else _start_of_partial_match(data, needle)
            data, self._held[index] = data[:cut], data[cut:]
        return data


def mask(text: str, secrets: Iterable[str]) -> str:
    for needle in _needles(secrets):
        text = text.replace(needle, MASK)
    return text


def _needles(secrets: Iterable[str]) -> list[str]:
    """Each secret, and each of its lines, since a job may indent them. The longest come first."""
    needles = set()
    for secret in secrets:
        lines = (line.strip() for line in secret.splitlines())
        needles |= {secret.strip(), *(x for x in lines if len(x) >= SHORTEST_MASKED_LINE)}
    return sorted(needles - {""}, key=lambda needle: (-len(needle), needle))


def _start_of_partial_match(data: bytes, needle: bytes) -> int:
    at = max(0, len(data) - len(needle) + 1)
    while (at := data.find(needle[0], at)) >= 0:
        if needle.startswith(data[at:]):
            return at
        at += 1
    return len(data)
