"""Tables for people, plain lines for pipes and JSON for programs. Users' text stays text."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import click

from shiftbell.times import format_time, to_millis

MOST_FOLDED_ROWS = 100  # in a table whose cells are folded to fit the terminal

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")

# Control characters and the marks that reorder text would let a job forge what a terminal shows.
_UNSAFE = [*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _UNSAFE}
_ESCAPES_BUT_LAYOUT = {code: text for code, text in _ESCAPES.items() if chr(code) not in "\n\t"}


class Styled(str):
    """A cell that a terminal shows bold, dim or in a colour."""

    style: str

    def __new__(cls, text: str, style: str) -> Styled:
        cell = super().__new__(cls, text)
        cell.style = style
        return cell


def safe(text: str) -> str:
    """Spell out control characters, apart from line breaks and tabs."""
    return text if text.isprintable() else text.translate(_ESCAPES_BUT_LAYOUT)


def styled(text: str, style: str) -> str:
    """Bold, dim or a colour, on a terminal."""
    if not style or not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        return text
    if style in ("bold", "dim"):
        return click.style(text, bold=style == "bold" or None, dim=style == "dim" or None)
    return click.style(text, fg=style)


def say(text: str) -> None:
    click.echo(safe(text).encode(errors="backslashreplace"))


def warn(text: str) -> None:
    click.echo(safe(text).encode(errors="backslashreplace"), err=True)


def print_json(items: Iterable[object]) -> None:
    """One object a line. Structs and datetimes may be nested anywhere."""
    import msgspec
    import orjson

    def plain(value: Any) -> object:
        if isinstance(value, datetime):
            return format_time(to_millis(value))
        if isinstance(value, msgspec.Struct):
            return dict(
                zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
            )
        return msgspec.to_builtins(value)

    options = orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_APPEND_NEWLINE
    sys.stdout.buffer.writelines(orjson.dumps(item, plain, options) for item in items)
    sys.stdout.flush()


def _cell(value: object) -> str:
    match value:
        case None | "":
            return "-"
        case bool():
            return "yes" if value else "no"
        case datetime():
            return format_time(to_millis(value.replace(microsecond=0)))
        case _:
            text = str(value)
            return text if text.isprintable() else text.translate(_ESCAPES)


def show[T](
    items: Iterable[T],
    columns: Mapping[str, Callable[[T], object]],
    *,
    as_json: bool = False,
    empty: str = "",
) -> None:
    """Print items under the given headings. `empty` says what to do when there are none."""
    if as_json:
        return print_json(items)
    rows = [[value_of(item) for value_of in columns.values()] for item in items]
    headings = [heading.upper() for heading in columns]
    if not rows:
        if empty:
            warn(empty)
        return None
    lines = [headings, *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    if not sys.stdout.isatty():
        say("\n".join("  ".join(_padded(line, widths)).rstrip() for line in lines))
    elif len(rows) > MOST_FOLDED_ROWS:
        _show_long_table(headings, rows, widths)
    else:
        _show_table(headings, rows)
    return None


def _padded(cells: list[str], widths: list[int]) -> list[str]:
    return [cell.ljust(min(width, 60)) for cell, width in zip(cells, widths, strict=True)]


def _show_long_table(headings: list[str], rows: list[list[object]], widths: list[int]) -> None:
    """The terminal folds its lines, since rich takes a millisecond for each."""
    lines = [styled("  ".join(_padded(headings, widths)).rstrip(), "bold")]
    for row in rows:
        styles = [getattr(value, "style", "") for value in row]
        cells = _padded([_cell(value) for value in row], widths)
        lines.append("  ".join(map(styled, cells, styles, strict=True)).rstrip())
    click.echo("\n".join(lines))


def _show_table(headings: list[str], rows: list[list[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    console = Console()
    cells = [list(map(_cell, column)) for column in zip(headings, *rows, strict=True)]
    widths = _fitted(cells, console.width - 2 * (len(headings) - 1))
    columns = zip(headings, widths, strict=True)
    table = Table(
        *(Column(heading, width=width, overflow="fold") for heading, width in columns),
        box=None,
        pad_edge=False,
    )
    for row in rows:
        table.add_row(*(Text(_cell(value), getattr(value, "style", "")) for value in row))
    console.print(table)


def _fitted(columns: list[list[str]], room: int) -> list[int]:
    """Fold between words before cutting any, since rich would cut names to keep sentences whole."""
    from rich.cells import cell_len

    widths = [min(max(map(cell_len, column)), max(room, 1)) for column in columns]
    words = [max(map(cell_len, " ".join(column).split()), default=1) for column in columns]
    for _ in range(sum(widths) - max(room, len(columns))):
        slack = [width - word for width, word in zip(widths, words, strict=True)]
        excess = slack if max(slack) > 0 else widths
        widths[excess.index(max(excess))] -= 1
    return widths


@contextmanager
def busy(doing: str) -> Iterator[None]:
    """Show a spinner on a terminal, if the work inside takes over a second."""
    if not os.isatty(2):  # `sys.stderr` is None when it was closed
        yield
        return
    import threading
    from contextlib import ExitStack

    def spin() -> None:
        from rich.console import Console
        from rich.text import Text

        spinner.enter_context(Console(stderr=True).status(Text(doing)))

    timer = threading.Timer(1, spin)
    with ExitStack() as spinner:
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
