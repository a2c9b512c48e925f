"""The OpenAPI description, made from the same types that check requests."""

import inspect
from typing import Any

import msgspec

from shiftbell.api.access import DescribeApi
from shiftbell.api.base import PREFIX, Failure, Feed, Request
from shiftbell.version import VERSION
from shiftbell.wire.session import LINK_PATH
from shiftbell_hub.access.tokens import Caller
from shiftbell_hub.endpoints import HANDLERS, serves
from shiftbell_hub.hub import Hub

type Json = dict[str, Any]

_LINK = {
    "description": "An agent's WebSocket, which carries its work and its outbox.",
    "x-least-role": "agent",
    "responses": {"101": {"description": "The link is open."}},
}


@serves(DescribeApi)
async def describe_api(hub: Hub, caller: Caller, request: DescribeApi) -> Json:
    kinds = sorted(HANDLERS, key=lambda kind: kind.route)
    (failure, *schemas), components = msgspec.json.schema_components(
        [Failure, *kinds, *(kind.answer_type() for kind in kinds)],
        ref_template="#/components/schemas/{name}",
    )
    paths: Json = {LINK_PATH: {"get": _LINK}}
    for kind, asked, answered in zip(kinds, schemas, schemas[len(kinds) :], strict=False):
        operation = {
            "operationId": kind.__name__,
            "description": inspect.getdoc(kind),
            "x-least-role": kind.route.role,
            **_input(kind, asked, components),
            "responses": {
                "200": _output(kind, answered),
                "default": {"description": "What went wrong.", **_content(failure)},
            },
        }
        paths.setdefault(PREFIX + kind.route.path, {})[kind.route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "Shiftbell hub", "version": VERSION},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _content(schema: Json, media_type: str = "application/json") -> Json:
    return {"content": {media_type: {"schema": schema}}}


def _input(kind: type[Request], reference: Json, components: Json) -> Json:
    if kind.route.method == "POST":
        return {"requestBody": _content(reference)}
    fields = components[reference["$ref"].rpartition("/")[2]]
    return {
        "parameters": [
            {"name": name, "in": "query", "required": name in fields["required"], "schema": schema}
            for name, schema in fields["properties"].items()
        ]
    }


def _output(kind: type[Request], schema: Json) -> Json:
    if not issubclass(kind, Feed):
        return {"description": "The answer.", **_content(schema)}
    return {
        "description": "A list on each line. If the stream fails, its last line is a Failure.",
        **_content({"type": "array", "items": schema}, "application/x-ndjson"),
    }
