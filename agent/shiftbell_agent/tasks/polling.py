"""The `httpPolling` and `soapPolling` inputs."""

import os
from collections.abc import Mapping
from html import escape
from typing import Any

import msgspec

from shiftbell.errors import ShiftbellError
from shiftbell.forms.pipeline_spec import HttpPolling, SoapPolling
from shiftbell.forms.references import expand
from shiftbell.forms.soap import envelope, read_xml
from shiftbell_agent.tasks.http import Client
from shiftbell_agent.tasks.payloads import Rows, rows_in
from shiftbell_agent.tasks.remote import Endpoint


async def poll_http(source: HttpPolling, values: Mapping[str, str]) -> Rows:
    async with Client() as client:
        endpoint = Endpoint(client, source, source.headers, source.query_params)
        endpoint.headers.setdefault("Accept", "application/json")
        body = None
        if source.body is not None:
            media_type = endpoint.headers.setdefault("Content-Type", "application/json")
            quote = _inside_json_string if "json" in media_type.lower() else str
            body = expand(source.body, {**os.environ, **values}, quote).encode()
        answer = await endpoint.send(source.method, body)
    if answer.status >= 300:
        raise endpoint.failure(answer)
    if answer.status == 204:
        return []
    payload = answer.body if answer.charset.lower() == "utf-8" else answer.text().encode()
    return rows_in(payload, source.data_field, f"The answer to {answer.request}")


def _inside_json_string(value: str) -> str:
    return msgspec.json.encode(value).decode()[1:-1]


async def poll_soap(source: SoapPolling, values: Mapping[str, str]) -> Rows:
    body = expand(source.body or "", {**os.environ, **values}, escape)
    action = expand(source.soap_action, os.environ).strip('"')
    async with Client() as client:
        endpoint = Endpoint(client, source, source.http_headers)
        for name, value in _soap_headers(source.soap_version, action).items():
            endpoint.headers.setdefault(name, value)
        answer = await endpoint.send("POST", envelope(source.soap_version, body))
    name = f"The answer to {source.operation or answer.request}"
    try:
        document = read_xml(answer.body if answer.charset.lower() == "utf-8" else answer.text())
    except ValueError as error:
        if answer.status >= 300:
            raise endpoint.failure(answer) from None
        raise ShiftbellError(f"{name} is not usable XML: {error}.") from None
    if (fault := _find(document, "Envelope", "Body", "Fault")) is not None:
        raise ShiftbellError(endpoint.masked(f"{name} is a SOAP fault: {_describe(fault)}"))
    if answer.status >= 300:
        raise endpoint.failure(answer)
    data_field = source.data_field or "Envelope.Body"
    # XML has no empty list: with no items, there is only the element that would hold them.
    *holder, item = data_field.split(".")
    if not item.startswith("@") and _is_empty_element(_find(document, *holder)):
        return []
    return rows_in(msgspec.json.encode(document), data_field, name)


def _is_empty_element(value: Any) -> bool:
    if isinstance(value, dict):
        return all(key.startswith("@") for key in value)
    return isinstance(value, str) and not value.strip()


def _soap_headers(version: str, action: str) -> dict[str, str]:
    if version == "1.1":
        return {"Content-Type": "text/xml; charset=utf-8", "SOAPAction": f'"{action}"'}
    parameter = f'; action="{action}"' if action else ""
    return {"Content-Type": f"application/soap+xml; charset=utf-8{parameter}"}


def _describe(fault: Any) -> str:
    code = _find(fault, "faultcode") or _find(fault, "Code", "Value")
    reason = _find(fault, "faultstring") or _find(fault, "Reason", "Text")
    if isinstance(reason, list):  # one for each language
        reason = reason[0]
    reason = _find(reason, "#text") or reason or "no reason given"
    return f"{_find(code, '#text') or code or 'no code'}: {' '.join(str(reason).split())}"


def _find(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
