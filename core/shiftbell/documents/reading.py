"""YAML text to `Source`s, one document at a time.

This builds on libyaml's events, as PyYAML's loaders guess types, lose lines, let the last of two
equal keys win, and put no bound on nesting or aliases.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent

from shiftbell.documents.source import Entry, Problem, Source
from shiftbell.errors import InvalidError
from shiftbell.units import format_size
from shiftbell.wording import quoted

MAX_FILE_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 32
MAX_ENTRIES = 20_000  # keys and list items in one document
MAX_ALIASED_BYTES = 4 * 1024 * 1024  # what all the aliases of one file expand to
MAX_BROKEN_DOCUMENTS = 20

_NULLS = {"", "~", "null", "Null", "NULL"}
_BYTES_A_VALUE = 16

# YAML cannot start a plain value with `*/5`, `@daily` or `{{name}}`. A character that no text
# holds goes in front for the parser and is taken out again, so a match inside a script is harmless.
_NEEDS_GUARD = re.compile(rb"([:-] +)(?=\*[/ ,]|@\w|\{\{[!\w])")
_GUARD = "\ufdd0"

_HINTS = {
    "cannot start any token": "Indent with spaces, not tabs, and quote a value that starts with "
    "@, % or a backtick.",
    "tab character": "Indent with spaces, not tabs.",
    "mapping values are not allowed": "Check the indentation, and quote a value that holds ': '.",
    "unknown escape": "Use single quotes, in which a backslash is itself.",
    "hexdecimal": "Use single quotes, in which a backslash is itself.",
    "quoted scalar": "A quote is not closed.",
    "nesting depth": f"It is far past the limit of {MAX_DEPTH} levels.",
    "flow": "Check that each [ and { is closed, and quote values that hold {{name}} or commas.",
    "alias": "Quote a value that starts with *.",
}


class _RefusedError(Exception):
    def __init__(self, event: Any, message: str) -> None:
        super().__init__(message)
        self.line: int = event.start_mark.line


def read_bytes(file: Path) -> bytes:
    """A file's content, or standard input's for `-`. Raises `InvalidError`."""
    try:
        with open(0 if str(file) == "-" else file, "rb", closefd=str(file) != "-") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidError(f"Cannot read it: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise InvalidError(f"It is over the limit of {format_size(MAX_FILE_BYTES)}. Split it.")
    return content


def read_sources(file: Path) -> Iterator[Source | Problem]:
    """Each document of a file, or why it could not be read. Empty ones are left out."""
    try:
        content = read_bytes(file)
    except InvalidError as error:
        yield Problem(file, 0, str(error))
    else:
        yield from parse_sources(content, file)


def parse_sources(content: bytes, file: Path) -> Iterator[Source | Problem]:
    content, guards = _NEEDS_GUARD.subn(rb"\1" + _GUARD.encode(), content)
    reader = _Reader(file, guarded=guards > 0)
    for _ in range(MAX_BROKEN_DOCUMENTS):
        try:
            yield from reader.sources(content)
            return
        except yaml.reader.ReaderError as error:
            line = reader.first_line + content.count(b"\n", 0, error.position)
            yield Problem(file, line, f"This is not text ({error.reason}). Save it as UTF-8.")
            return
        except yaml.MarkedYAMLError as error:
            line, message = _explain(error, content)
        except _RefusedError as error:
            line, message = error.line, str(error)
        yield Problem(file, reader.first_line + line, message)

        # Carry on with the next document, so that one run reports on all of them.
        rest = content.split(b"\n", line)[-1]
        if not (marker := re.search(rb"\n(?=---\s)", rest)):
            return
        reader.first_line += line + rest.count(b"\n", 0, marker.end())
        content = rest[marker.end() :]


def _explain(error: yaml.MarkedYAMLError, content: bytes) -> tuple[int, str]:
    cause = " ".join(filter(None, (error.problem, error.context)))
    hint = next((hint for sign, hint in _HINTS.items() if sign in cause), "Check the indentation.")
    # What was left open is found only much later, so point to where it starts.
    left_open = any(sign in cause for sign in ("quoted scalar", "flow", "simple key"))
    mark = (left_open and error.context_mark) or error.problem_mark
    line = mark.line if mark else 0
    nearby = b"".join(content.split(b"\n", line + 1)[max(line - 1, 0) : line + 1])
    if "\N{NO-BREAK SPACE}".encode() in nearby:
        hint = "Replace the no-break spaces, which come with text copied from a web page."
    return line, f"This is not valid YAML: {cause}. {hint}"


class _Reader:
    def __init__(self, file: Path, *, guarded: bool) -> None:
        self.file = file
        self.guarded = guarded
        self.first_line = 1
        self.aliased_bytes = 0

    def sources(self, content: bytes) -> Iterator[Source]:
        self.next_event: Any = yaml.CBaseLoader(content).get_event
        self.next_event()  # the start of the stream
        while type(self.next_event()) is yaml.DocumentStartEvent:
            self.lines: dict[Entry, int] = {}
            self.nulls: dict[Entry, str] = {}
            self.anchors: dict[str, Any] = {}
            self.problems: list[Problem] = []
            root: Any = self.next_event()
            data = self.value(root, 0)
            self.next_event()  # the end of the document
            if data != "":
                line = root.start_mark.line + self.first_line
                source = Source(data, self.file, line, self.lines, self.nulls)
                source.problems += self.problems
                yield source

    def value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is ScalarEvent:
            value = event.value.replace(_GUARD, "") if self.guarded else event.value
        elif kind is AliasEvent:
            return self.alias(event, depth)
        elif depth >= MAX_DEPTH:
            raise _RefusedError(event, f"This nests deeper than the limit of {MAX_DEPTH} levels.")
        elif kind is MappingStartEvent:
            value = self.mapping(depth + 1)
        else:
            value = self.sequence(depth + 1)
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:str"):
            raise _RefusedError(event, "YAML tags are not read. Quote a value that starts with !.")
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def sequence(self, depth: int) -> list[Any]:
        items: list[Any] = []
        while type(event := self.next_event()) is not SequenceEndEvent:
            self.mark((id(items), len(items)), event)
            items.append(self.value(event, depth))
        return items

    def mapping(self, depth: int) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        merged = []
        while type(key_event := self.next_event()) is not MappingEndEvent:
            key = self.value(key_event, depth)
            if type(key) is not str:
                raise _RefusedError(key_event, 'A key must be text. Quote "{{name}}" as a value.')
            event = self.next_event()
            value = self.value(event, depth)
            if key in entries:
                self.repeated(key, key_event, self.lines[id(entries), key])
            elif key == "<<" and not key_event.style:
                merged += [
                    (key_event, part) for part in (value if type(value) is list else [value])
                ]
            else:
                self.mark((id(entries), key), key_event)
                if type(event) is ScalarEvent and value in _NULLS and not event.style:
                    self.nulls[id(entries), key], value = value, None
                entries[key] = value
        for key_event, part in merged:
            self.merge(entries, part, key_event)
        return entries

    def mark(self, entry: Entry, event: Any) -> None:
        self.lines[entry] = event.start_mark.line + self.first_line
        if len(self.lines) > MAX_ENTRIES:
            raise _RefusedError(event, f"A document has at most {MAX_ENTRIES} keys and items.")

    def repeated(self, key: str, event: Any, first: int) -> None:
        message = f"{quoted(key)} is given twice, first on line {first}. Remove one"
        message += ", or put a line of --- between documents." if key == "apiVersion" else "."
        self.problems.append(Problem(self.file, event.start_mark.line + self.first_line, message))
        if len(self.problems) > MAX_ENTRIES:
            raise _RefusedError(event, message)

    def merge(self, entries: dict[str, Any], part: Any, event: Any) -> None:
        if type(part) is not dict:
            raise _RefusedError(event, "<< merges a mapping, or a list of them.")
        for key, value in part.items():
            if key not in entries:
                self.mark((id(entries), key), event)
                if value is None:
                    self.nulls[id(entries), key] = self.nulls[id(part), key]
                entries[key] = value

    def alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self.anchors:
            raise _RefusedError(
                event,
                f"YAML reads {quoted('*' + event.anchor)} as an alias, and there is no such "
                "anchor. Quote a value that starts with *.",
            )
        self.weigh(self.anchors[event.anchor], depth, event)
        return self.anchors[event.anchor]

    def weigh(self, value: Any, depth: int, event: Any) -> None:
        self.aliased_bytes += _BYTES_A_VALUE + (len(value) if type(value) is str else 0)
        if self.aliased_bytes > MAX_ALIASED_BYTES or depth > MAX_DEPTH:
            limits = f"{format_size(MAX_ALIASED_BYTES)} a file or {MAX_DEPTH} levels"
            raise _RefusedError(event, f"Aliases expand past the limit of {limits}.")
        if type(value) in (list, dict):
            for part in [*value, *value.values()] if type(value) is dict else value:
                self.weigh(part, depth + 1, event)
