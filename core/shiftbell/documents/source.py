"""One YAML document: its data, where each part stands, and what is wrong with it."""

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, NamedTuple, cast

import msgspec
from msgspec import Struct

from shiftbell.errors import InvalidError

MAX_PROBLEMS = 200  # in one file; reading it stops there

type KeyPath = tuple[str | int, ...]
type Survey = dict[Hashable, Any]  # what one load has worked out, for its other documents
type Entry = tuple[int, str | int]  # the id of a mapping or list, and a key in it


class Section(Struct, rename="camel", forbid_unknown_fields=True):
    """The base of every mapping that a document may hold."""


class Place(NamedTuple):
    file: Path
    line: int = 0  # 0: the file as a whole

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else str(self.file)


class Problem(NamedTuple):
    file: Path
    line: int
    message: str

    def __str__(self) -> str:
        return f"{Place(self.file, self.line)}: {self.message}"


class Source:
    """`data` holds dicts, lists and text as it was typed. A key with no value has None."""

    def __init__(
        self,
        data: Any,
        file: Path,
        line: int,
        lines: dict[Entry, int] | None = None,
        nulls: dict[Entry, str] | None = None,
    ) -> None:
        self.data = data
        self.file = file
        self.line = line
        self.problems: list[Problem] = []
        self.notes: list[Problem] = []
        self.depends_on: list[Path] = []  # other files that were read on its behalf
        self.survey: Survey = {}
        self._lines = lines or {}
        self._nulls = nulls or {}
        self._stand_ins: set[KeyPath] = set()

    def line_of(self, path: KeyPath) -> int:
        """The line of the entry, or of the closest one around it that exists."""
        line, value = self.line, self.data
        for key in path:
            try:
                line, value = self._lines[id(value), key], value[key]
            except LookupError, TypeError:
                break
        return line

    def null_as_typed(self, mapping: dict[str, Any], key: str) -> str:
        """For a place that takes any text, where `null` or `~` is just that."""
        return self._nulls.get((id(mapping), key), "")

    def complain(self, path: KeyPath, message: str) -> None:
        """Report a problem, unless it is about a stand-in, which was reported already."""
        if not any(path[:length] in self._stand_ins for length in range(len(path) + 1)):
            self.problems.append(Problem(self.file, self.line_of(path), message))

    def reject(self, path: KeyPath, message: str) -> None:
        """Report a value that cannot be read at all, and hear no more about it."""
        if message:
            self.complain(path, message)
        self._stand_ins.add(path)

    def note(self, path: KeyPath, message: str) -> None:
        self.notes.append(Problem(self.file, self.line_of(path), message))

    def once[K: Hashable, T](self, work_out: Callable[[K], T], subject: K) -> T:
        """`work_out(subject)`, or its error, shared by all the documents of one load."""
        key = work_out, subject
        if key not in self.survey:
            try:
                self.survey[key] = work_out(subject)
            except InvalidError as error:
                self.survey[key] = error
        if isinstance(known := self.survey[key], InvalidError):
            raise known.with_traceback(None)
        return cast("T", known)

    def convert[T](self, kind: type[T], at: KeyPath = ()) -> T:
        """The data at a path, typed. What does not fit is reported, and a stand-in replaces it."""
        value = self.data
        for key in at:
            value = value.get(key) if isinstance(value, dict) else value[key]
        try:
            return msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError:
            from shiftbell.documents.fitting import fit

            return cast("T", fit(self, value, kind, at))


def dotted(path: KeyPath) -> str:
    """`spec.args[2]`."""
    text = "".join(f"[{key}]" if isinstance(key, int) else f".{key[:60]}" for key in path)
    return repr(text.removeprefix("."))[1:-1] or "The document"
