"""Parameter types that commands share."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from shiftbell import units
from shiftbell.addresses import check_public_url, parse_address
from shiftbell.errors import InvalidError


class Parsed(click.ParamType[Any]):
    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except InvalidError as error:
            self.fail(str(error), param, ctx)


def check_text(text: str) -> str:
    """An argument may be any bytes, but stores and messages take only UTF-8."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidError(f"{text!r} is not UTF-8 text.") from None
    return text


def parse_pair(text: str) -> tuple[str, str]:
    name, equals, value = check_text(text).partition("=")
    if not (name.strip() and equals):
        raise InvalidError(f"{text!r} should read NAME=VALUE.")
    return name.strip(), value


DURATION = Parsed("duration", units.parse_duration)  # to milliseconds
SIZE = Parsed("size", units.parse_size)  # to bytes
TIME = Parsed("time", lambda text: units.parse_time(text, time.time_ns() // 1_000_000))
ADDRESS = Parsed("host:port", parse_address)
PUBLIC_URL = Parsed("url", check_public_url)
TEXT = Parsed("text", check_text)
PAIR = Parsed("name=value", parse_pair)
FOLDER = click.Path(file_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
EXISTING_PATH = click.Path(exists=True, path_type=Path)
PATH_OR_INPUT = click.Path(exists=True, allow_dash=True, path_type=Path)
