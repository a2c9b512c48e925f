"""Camel's notations: nodes, endpoint URIs, their options and Simple expressions."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_plus

from shiftbell.errors import InvalidError
from shiftbell.forms.route_spec import Field, Text
from shiftbell.times import Millis
from shiftbell.units import parse_duration
from shiftbell.variables import names_in_text
from shiftbell.wording import listed, nearest, quoted

_SCHEME = re.compile(r"([a-zA-Z][\w+.-]*):(?://)?(.*)", re.DOTALL)
_OPTION = re.compile(r"([^=&]+)(?:=(?:RAW\((.*?)\)|RAW\{(.*?)\}|([^&]*)))?(?:&|$)", re.DOTALL)
_RAW = re.compile(r"RAW\((.*)\)|RAW\{(.*)\}", re.DOTALL)
_EXPRESSION = re.compile(r"(\$(?:simple)?\{(?!\{)[^}]*\}?)")
_BODY = re.compile(r"(?:in\.)?body|bodyAs\(String\)")
_HEADER = re.compile(r"""(?:in\.)?headers?(?:[.:]([\w-]+)|\[['"]?([\w.-]+)['"]?\])""")
_ESCAPES = {"\\n": "\n", "\\t": "\t", "\\r": "\r", "\\}": "}"}
_LABELS = ("id", "description")


def camel_case(key: str) -> str:
    """Older routes write `set-body`."""
    return re.sub(r"-([a-z])", lambda found: found[1].upper(), key)


def outside(what: str, name: str, subset: Collection[str]) -> InvalidError:
    if guess := nearest(name, subset):
        advice = f"Did you mean {guess}?"
    else:
        advice = f"Use {listed(subset, 'or')}." if subset else "Remove it."
    return InvalidError(f"The {what} {quoted(name)} is not supported. {advice}")


def fields_of(node: object, what: str, *keys: str, short: str | None = None) -> dict[str, Any]:
    """A mapping with only these keys. Text alone stands for the key `short`."""
    if short and isinstance(node, str):
        return {short: node}
    if not isinstance(node, dict):
        hint = " Put quotes around text that starts with {{ or [." if short else ""
        raise InvalidError(f"{what} needs {listed(keys, 'or')} beneath it.{hint}")
    fields = {camel_case(key): value for key, value in node.items()}
    for key in fields:
        if key not in keys and key not in _LABELS:
            raise outside(f"{what} key", key, keys)
    return fields


def text_of(fields: dict[str, Any], key: str) -> str:
    value = fields.get(key)
    if not isinstance(value, str):
        raise InvalidError(f"{key} is missing." if value is None else f"{key} must be text.")
    return value


@dataclass
class Endpoint:
    scheme: str  # empty when a variable gives it
    path: str
    options: list[tuple[str, str]]

    def allow(self, *names: str) -> None:
        given = [name for name, _ in self.options]
        for name in given:
            if name not in names:
                raise outside(f"{self.scheme}: option", name, names)
            if given.count(name) > 1:
                raise InvalidError(f"The option {name} is given twice.")

    def get(self, name: str) -> str | None:
        return dict(self.options).get(name)

    def fixed(self, name: str) -> str | None:
        value = self.get(name)
        if value and names_in_text(value):
            raise InvalidError(f"The option {name} cannot come from a variable.")
        return value

    def choice[T: str](self, name: str, choices: Collection[T]) -> T | None:
        value = self.fixed(name)
        return None if value is None else choose(name, value, choices)

    def flag(self, name: str, default: bool) -> bool:
        value = self.choice(name, ("true", "false"))
        return default if value is None else value == "true"

    def span(self, name: str) -> Millis | None:
        """A bare number counts milliseconds."""
        value = self.fixed(name)
        if value is None:
            return None
        return parse_duration(f"{value}ms" if value.strip().isdecimal() else value)

    def numbers(self, name: str) -> list[int]:
        value = self.fixed(name)
        words = [] if value is None else [word.strip() for word in value.split(",")]
        if not all(re.fullmatch(r"[0-9]{1,18}", word) for word in words):
            raise InvalidError(f"{name} must be a whole number, not {quoted(value or '')}.")
        return [int(word) for word in words]

    def name(self, option: str) -> str:
        """The path, which editors also write as an option."""
        name = self.path or self.get(option)
        if not name:
            raise InvalidError(f"{self.scheme}: needs a name after the colon.")
        return name


def choose[T: str](name: str, value: str, choices: Collection[T]) -> T:
    for choice in choices:
        if choice.lower() == value.strip().lower():
            return choice
    raise outside(name, value, choices)


def endpoint_of(fields: dict[str, Any]) -> Endpoint:
    """From `uri` and `parameters`."""
    address, _, query = text_of(fields, "uri").strip().partition("?")
    options = [
        (unquote_plus(name), raw or braced or unquote_plus(plain))
        for name, raw, braced, plain in _OPTION.findall(query)
    ]
    parameters = fields.get("parameters") or {}
    if not isinstance(parameters, dict):
        raise InvalidError("parameters must be a mapping of options to values.")
    for name in parameters:
        value = text_of(parameters, name)
        options.append((name, raw[1] or raw[2] or "" if (raw := _RAW.fullmatch(value)) else value))
    if address.startswith("{{"):
        return Endpoint("", address, options)
    found = _SCHEME.fullmatch(address)
    return (
        Endpoint(found[1].lower(), found[2], options) if found else Endpoint(address, "", options)
    )


def simple(template: str) -> Text:
    parts: Text = []
    for position, piece in enumerate(_EXPRESSION.split(template)):
        if position % 2:
            parts.append(_field(piece))
        elif piece:
            parts.append(re.sub(r"\\[ntr}]", lambda found: _ESCAPES[found[0]], piece))
    return parts


def _field(expression: str) -> Field:
    if not expression.endswith("}"):
        raise InvalidError(f"The expression {quoted(expression)} has no closing brace.")
    inner = expression.partition("{")[2][:-1].strip()
    if _BODY.fullmatch(inner):
        return Field()
    if header := _HEADER.fullmatch(inner):
        return Field(header[1] or header[2])
    raise InvalidError(
        f"The expression {quoted(expression)} is not supported. Use ${{body}} or ${{header.NAME}}."
    )


def split_arguments(text: str) -> list[str]:
    """At spaces. `"a b"` is one argument, and `""a b""` is one that keeps its quotes."""
    words = re.findall(r'""(?=\S)[^"]+""|"[^"]*"|[^\s"]+|"', text)
    if '"' in words:
        raise InvalidError(f"args has a quote that is never closed: {quoted(text)}.")
    return [word[1:-1] if word.startswith('"') else word for word in words]
