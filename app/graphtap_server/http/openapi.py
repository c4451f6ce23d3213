"""What OpenAPI says of parameters, and of the bodies that routes read for themselves."""

from typing import Annotated, Any

from fastapi import Path, Query
from pydantic import TypeAdapter

from graphtap.protocol.requests import VERSION_OR_TAG
from graphtap.protocol.wire import FRAME, JSON

EXAMPLE_NAME = "toy"
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_NAME: dict[str, Any] = {"description": "The graph's name.", "examples": [EXAMPLE_NAME]}
_IN_PATH = {"name": "name", "in": "path", "required": True, "description": _NAME["description"]}
NAMED = {"parameters": [_IN_PATH | {"schema": _NAME | {"type": "string"}}]}

# The parameters of the routes that FastAPI reads.
GraphName = Annotated[str, Path(**_NAME)]
Version = Annotated[str | None, Query(description=VERSION_OR_TAG)]
IdsFrom = Annotated[str | None, Query(description="A version whose ids must still mean the same.")]
ChangeId = Annotated[str | None, Query(description="Makes a retry harmless. New for each delete.")]
Limit = Annotated[int, Query(ge=1, le=10**6, description="How many of the latest to give.")]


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
