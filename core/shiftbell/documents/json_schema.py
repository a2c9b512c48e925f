"""The JSON Schema of documents, made from the types that check them."""

from typing import Any

import msgspec

from shiftbell.documents import kinds
from shiftbell.forms.integration import IntegrationDocument


def json_schema() -> dict[str, Any]:
    schema = msgspec.json.schema(
        kinds.ScheduleDocument
        | kinds.VariableDocument
        | kinds.DeploymentDocument
        | IntegrationDocument
    )
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Shiftbell document",
        **_as_editors_read_it(schema),
    }


def _as_editors_read_it(schema: Any) -> Any:
    """An editor's YAML parser takes `8080` for a number, where Shiftbell keeps the text."""
    if isinstance(schema, list):
        return [_as_editors_read_it(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    widened = {key: _as_editors_read_it(part) for key, part in schema.items()}
    if schema.get("type") == "string":
        widened["type"] = ["string", "number", "boolean"]
    return widened
