"""The shape of a worker's arguments: where Python writes a value differently than it was given.

Validation writes 5 as 5.0 for a float, and fills in a model's defaults. The SQL function `in_shape`
does as much for arguments that no Python has validated, so that they get the same unique key.

A shape is the name of a type, a list that holds the shape of its items, or an object with any of
`fields` (shapes by name), `each` (the shape of any other value) and `defaults`. None leaves a value
as it is.
"""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, JsonSchemaWarningKind
from pydantic_core import core_schema

from stepwell.queue.jobs.arguments import Arguments

_DEEPEST = 4


def shape_of(arguments: Arguments | TypeAdapter[Any]) -> Any:
    try:
        schema = arguments.json_schema(by_alias=False, schema_generator=_Generator)
    except Exception:  # A type's own hook may raise anything, and its worker runs all the same.
        return None
    return _shape(schema, schema.get("$defs", {}), ())


class _Generator(GenerateJsonSchema):
    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        described = super().default_schema(schema)
        if (factory := schema.get("default_factory")) in (list, tuple, set, frozenset, dict):
            return {**described, "default": {} if factory is dict else []}
        return described

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        return {"type": "string", "format": "decimal"}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}

    def emit_warning(self, kind: JsonSchemaWarningKind, detail: str) -> None:
        """A default with no JSON form is only left out."""


def _shape(schema: Any, known: Mapping[str, Any], inside: tuple[str, ...]) -> Any:
    match schema:
        case {"$ref": str(reference)} if reference not in inside and len(inside) < _DEEPEST:
            return _shape(known.get(reference.rpartition("/")[2]), known, (*inside, reference))
        case {"anyOf": [only, {"type": "null"}]}:
            return _shape(only, known, inside)
        case {"type": "integer" | "number" as name} | {
            "format": "date-time" | "time" | "duration" | "decimal" | "uuid" as name
        }:
            return name
        case {"items": items}:
            return (item := _shape(items, known, inside)) and [item]
        case {"type": "object"}:
            properties = schema.get("properties", {})
            fields = {name: _shape(each, known, inside) for name, each in properties.items()}
            parts = {
                "fields": {name: shape for name, shape in fields.items() if shape},
                "each": _shape(schema.get("additionalProperties"), known, inside),
                "defaults": {
                    name: each["default"] for name, each in properties.items() if _has_default(each)
                },
            }
            return {key: part for key, part in parts.items() if part} or None
    return None


def _has_default(schema: Mapping[str, Any]) -> bool:
    """Whether the field has a default that jsonb can hold, which rules out NaN and NUL."""
    try:
        text = json.dumps(schema["default"], allow_nan=False, ensure_ascii=False).encode()
    except (KeyError, TypeError, ValueError):
        return False
    return b"\\u0000" not in text
