"""Tables for people, plain lines for pipes and JSON for programs. Users' text stays text."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import click

from shiftbell.times import format_time, to_millis

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")

# Control characters and the marks that reorder text would let a job forge what a terminal shows.
_UNSAFE = [*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _UNSAFE}
_ESCAPES_BUT_LAYOUT = {code: text for code, text in _ESCAPES.items() if chr(code) not in "\n\t"}


class Styled(str):
    """A cell that a terminal shows in a rich style, such as "red"."""

    style: str

    def __new__(cls, text: str, style: str) -> Styled:
        cell = super().__new__(cls, text)
        cell.style = style
        return cell


def safe(text: str) -> str:
    """Spell out control characters, apart from line breaks and tabs."""
    return text if text.isprintable() else text.translate(_ESCAPES_BUT_LAYOUT)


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
    elif sys.stdout.isatty():
        _show_table(headings, rows)
    else:
        lines = [headings, *([_cell(value) for value in row] for row in rows)]
        widths = [min(max(map(len, column)), 60) for column in zip(*lines, strict=True)]
        say(
            "\n".join(
                "  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines
            )
        )
    return None


def _show_table(headings: list[str], rows: list[list[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(
        *(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False
    )
    for row in rows:
        table.add_row(*(Text(_cell(value), getattr(value, "style", "")) for value in row))
    Console().print(table)


@contextmanager
def busy(doing: str) -> Iterator[None]:
    """Show a spinner on a terminal, if the work inside takes over a second."""
    if not sys.stderr.isatty():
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
