"""OpenAPI entries for the routes that read their own bodies, which FastAPI cannot see into."""

from typing import Any

from pydantic import TypeAdapter

from graphtap.protocol.wire import FRAME, JSON

EXAMPLE_NAME = "toy"
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_NAME = {"name": "name", "in": "path", "required": True, "example": EXAMPLE_NAME}
NAMED = {"parameters": [_NAME | {"schema": {"type": "string"}}]}


def _inline(schema: Any, definitions: dict[str, Any]) -> Any:
    if isinstance(schema, list):
        return [_inline(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _inline(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    dropped = "$defs", "discriminator"  # The second would refer to the first.
    return {key: _inline(value, definitions) for key, value in schema.items() if key not in dropped}


def request_body(model: TypeAdapter[Any], example: dict[str, Any]) -> dict[str, Any]:
    schema = model.json_schema()
    as_json = {"schema": _inline(schema, schema.get("$defs", {})), "example": example}
    return {"requestBody": {"required": True, "content": {JSON: as_json, FRAME: _BINARY}}}


def operation(path: str, model: TypeAdapter[Any], example: dict[str, Any]) -> dict[str, Any]:
    return request_body(model, example) | {
        "parameters": NAMED["parameters"] if "{name}" in path else [],
        "responses": {"200": {"content": {JSON: {"schema": {"type": "object"}}, FRAME: _BINARY}}},
    }
