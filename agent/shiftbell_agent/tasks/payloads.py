"""Finds a pipeline's records in JSON. They stay JSON text throughout, so no number is rounded."""

import codecs

import msgspec
from msgspec import Raw

from shiftbell.errors import ShiftbellError

type Rows = list[bytes]  # each is one line of JSON

_KEYS_SHOWN = 10


def rows_in(payload: bytes, data_field: str | None, source: str) -> Rows:
    try:
        text = one_line(payload.removeprefix(codecs.BOM_UTF8))
        text.decode()
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ShiftbellError(f"{source} is not JSON: {error}.") from None
    path = data_field.split(".") if data_field else []
    for depth, key in enumerate(path):
        fields = msgspec.json.decode(text, type=dict[str, Raw]) if text[:1] == b"{" else {}
        if key not in fields:
            place = ".".join(path[:depth]) or "the top level"
            keys = ", ".join(list(fields)[:_KEYS_SHOWN]) or "no fields"
            raise ShiftbellError(f"{source} has no dataField {data_field!r}: {place} has {keys}.")
        text = bytes(fields[key])
    if text[:1] == b"[":
        return [bytes(row) for row in msgspec.json.decode(text, type=list[Raw])]
    return [] if text == b"null" else [text]


def one_line(json: bytes) -> bytes:
    return msgspec.json.format(json, indent=-1)
