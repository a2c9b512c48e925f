"""What the translators share."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import msgspec
from msgspec import Struct

from shiftbell.documents import checks
from shiftbell.documents.source import KeyPath, Source
from shiftbell.errors import InvalidError
from shiftbell.schedule import Schedule, Task
from shiftbell.units import format_size

# A task travels in one environment variable, which Linux limits to 128 KiB.
MAX_TASK_BYTES = 96 * 1024


@contextmanager
def reporting(source: Source, path: KeyPath) -> Iterator[None]:
    """Turn an `InvalidError` into a problem at `path`, and carry on."""
    try:
        yield
    except InvalidError as error:
        source.complain(path, str(error))


def task_of(kind: Literal["route", "pipeline", "function"], spec: Struct) -> Task:
    text = msgspec.json.encode(spec)
    if len(text) > MAX_TASK_BYTES:
        raise InvalidError(f"A {kind} is at most {format_size(MAX_TASK_BYTES)}. Split it.")
    return Task(kind, msgspec.json.decode(text))


def name_from(text: str) -> str:
    """A schedule's name from a title or a file's name, which may have spaces and the like."""
    letters = "".join(
        c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c)
    )
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", letters).strip("-.")
    checks.check_name(name or text)
    return name


def report_policy_faults(source: Source, schedule: Schedule, at: KeyPath) -> None:
    for path, message in checks.faults_in(schedule):
        source.complain((*at, *path), checks.describe_fault((path, message)))
