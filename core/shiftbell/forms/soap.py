"""SOAP envelopes, and XML read as JSON-like values."""

from typing import Any
from xml.parsers import expat

MAX_XML_DEPTH = 100

_NAMESPACES = {
    "1.1": "http://schemas.xmlsoap.org/soap/envelope/",
    "1.2": "http://www.w3.org/2003/05/soap-envelope",
}
_NIL = "http://www.w3.org/2001/XMLSchema-instance nil"


def envelope(version: str, body: str) -> bytes:
    return (
        '<?xml version="1.0" encoding="utf-8"?>'
        f'<soap:Envelope xmlns:soap="{_NAMESPACES[version]}">'
        f"<soap:Body>{body}</soap:Body></soap:Envelope>"
    ).encode()


def read_xml(xml: bytes | str) -> dict[str, Any]:
    """Names lose their namespace, repeated elements become a list, and values stay text.

    Raises ValueError. A DOCTYPE is refused, so there is never an entity to resolve.
    """
    document: dict[str, Any] = {}
    open_elements: list[tuple[dict[str, Any], list[str]]] = [(document, [])]

    def start(_: str, attributes: dict[str, str]) -> None:
        if len(open_elements) > MAX_XML_DEPTH:
            raise ValueError(f"its elements nest more than {MAX_XML_DEPTH} deep")
        fields = {
            name if name == _NIL else f"@{_local(name)}": value
            for name, value in attributes.items()
        }
        open_elements.append((fields, []))

    def end(name: str) -> None:
        fields, pieces = open_elements.pop()
        _add(open_elements[-1][0], _local(name), _value(fields, "".join(pieces)))

    def refuse_doctype(*_: object) -> None:
        raise ValueError("it has a DOCTYPE, which SOAP forbids; entities are never resolved")

    parser = expat.ParserCreate(namespace_separator=" ")
    parser.buffer_text = True
    parser.StartElementHandler = start
    parser.EndElementHandler = end
    parser.CharacterDataHandler = lambda text: open_elements[-1][1].append(text)
    parser.StartDoctypeDeclHandler = refuse_doctype
    try:
        parser.Parse(xml, True)
    except (expat.ExpatError, LookupError) as error:
        raise ValueError(str(error)) from None
    return document


def _local(name: str) -> str:
    return name.rpartition(" ")[2]


def _value(fields: dict[str, Any], text: str) -> Any:
    if fields.pop(_NIL, None) in ("true", "1"):
        return None
    if not fields:
        return text
    return fields | {"#text": text} if text.strip() else fields


def _add(parent: dict[str, Any], name: str, value: Any) -> None:
    if name not in parent:
        parent[name] = value
    elif isinstance(parent[name], list):
        parent[name].append(value)
    else:
        parent[name] = [parent[name], value]
