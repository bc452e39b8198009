"""The keywords of JSON Schema that hold other schemas, and ways to walk them."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from stepwell.agents.models.wire import Json, as_dict, as_dicts

DEFINITIONS = "#/$defs/"
CHOICES = ("anyOf", "oneOf")
ANNOTATIONS = frozenset({"title", "description", "default", "examples", "deprecated"})
"""The keywords that allow any value."""
DEEPEST = 32
"""Schemas nested more deeply than this reach the model as text."""

_HOLD_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_HOLD_A_LIST = {*CHOICES, "allOf", "prefixItems"}
_HOLD_ONE = {"items", "contains", "propertyNames", "not", "if", "then", "else"}
_HOLD_THE_REST = {"additionalProperties", "unevaluatedProperties", "unevaluatedItems"}


def mapped(schema: Json, change: Callable[[Any], Json]) -> Json:
    """Returns a copy of `schema` with `change` applied to each schema directly inside it."""
    copy = dict(schema)
    for key, value in schema.items():
        if key in _HOLD_BY_NAME and isinstance(value, dict):
            copy[key] = {name: change(part) for name, part in value.items()}
        elif key in _HOLD_A_LIST and isinstance(value, list):
            copy[key] = [change(part) for part in value]
        elif key in _HOLD_ONE or (key in _HOLD_THE_REST and not isinstance(value, bool)):
            copy[key] = change(value)
    return copy


def parts(schema: Json) -> Iterator[Json]:
    """Yields each schema directly inside `schema`."""
    for key, value in schema.items():
        if key in _HOLD_BY_NAME:
            yield from as_dicts(list(as_dict(value).values()))
        elif key in _HOLD_A_LIST or key in _HOLD_ONE or key in _HOLD_THE_REST:
            yield from as_dicts(value)


def walk(schema: Json) -> Iterator[Json]:
    """Yields `schema` and every schema inside it. It follows no reference."""
    pending = [schema]
    while pending:
        yield (found := pending.pop())
        pending += parts(found)


def references(schema: Json) -> list[str]:
    """Returns the names of the definitions that an upgraded schema refers to."""
    return [part["$ref"].removeprefix(DEFINITIONS) for part in walk(schema) if "$ref" in part]


def types_of(schema: Json) -> list[Any]:
    kind = schema.get("type", [])
    return kind if isinstance(kind, list) else [kind]


def without(schema: Json, *keys: str) -> Json:
    return {key: value for key, value in schema.items() if key not in keys}


def either(choices: Iterable[Json]) -> Json:
    """Returns a schema that allows what any of `choices` allows."""
    distinct = list({json.dumps(choice): choice for choice in choices}.values())
    return {"anyOf": distinct} if len(distinct) > 1 else next(iter(distinct), {})


class Allowance:
    """Limits the text that is copied from a schema, since references can multiply it endlessly."""

    def __init__(self, schema: Json) -> None:
        self._left = 2 * len(json.dumps(schema)) + 20_000

    def covers(self, part: object) -> bool:
        if self._left > 0:
            self._left -= len(json.dumps(part))
        return self._left > 0
