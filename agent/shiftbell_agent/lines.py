"""Cuts a stream of bytes into whole lines, a read at a time and with no object per line."""

MAX_LINE_BYTES = 64 * 1024
CONTINUES = b" [continues]\n"


class LineCutter:
    def __init__(self) -> None:
        self._unfinished = b""
        self._after_return = False

    def feed(self, data: bytes, *, last: bool = False) -> bytes:
        """The lines that this data completes, each ending in a newline."""
        data = self._unfinished + self._with_plain_newlines(data)
        if len(data) > MAX_LINE_BYTES:
            data = _split_long_lines(data)
        end = data.rfind(b"\n") + 1
        if last and end < len(data):
            self._unfinished = b""
            return data + b"\n"
        self._unfinished = data[end:]
        return data[:end]

    def _with_plain_newlines(self, data: bytes) -> bytes:
        """A carriage return ends a line too, so that a progress bar shows as it moves."""
        if not data:
            return data
        if self._after_return:
            data = data.removeprefix(b"\n")
        self._after_return = data.endswith(b"\r")
        if b"\r" in data:
            return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return data


def _split_long_lines(data: bytes) -> bytes:
    parts = []
    part_start = line_start = 0
    while len(data) - line_start > MAX_LINE_BYTES:
        limit = line_start + MAX_LINE_BYTES
        line_start = data.rfind(b"\n", line_start, limit + 1) + 1
        if not line_start:
            line_start = _start_of_character(data, limit)
            parts.append(data[part_start:line_start])
            part_start = line_start
    return CONTINUES.join([*parts, data[part_start:]])


def _start_of_character(data: bytes, at: int) -> int:
    """Steps back over UTF-8 continuation bytes, of which a character has three at most."""
    return next((start for start in range(at, at - 4, -1) if data[start] & 0xC0 != 0x80), at)
