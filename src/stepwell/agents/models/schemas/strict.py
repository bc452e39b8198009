"""Rewrites a schema in the small subset that providers can enforce."""

from stepwell.agents.models.schemas.fit import fitted
from stepwell.agents.models.schemas.keywords import ANNOTATIONS, mapped, types_of
from stepwell.agents.models.schemas.rules import STRICT
from stepwell.agents.models.wire import Json


class _TooOpen(Exception):
    """The subset would forbid values that the schema is meant to allow."""


def strict(text: str) -> Json | None:
    """Returns the schema in `text` with every object closed, or None if that would lose values."""
    root = fitted(text, STRICT)
    try:
        return _closed(root)
    except _TooOpen:
        return None


def literals(schema: Json) -> list[object]:
    return [*schema.get("enum", ()), *([schema["const"]] if "const" in schema else ())]


def _closed(schema: Json) -> Json:
    if _is_too_open(schema):
        raise _TooOpen
    written = mapped(schema, _closed)
    return written | {"additionalProperties": False} if "properties" in written else written


def _is_too_open(schema: Json) -> bool:
    limits = schema.keys() - ANNOTATIONS - {"$defs"}
    if limits & {"$ref", "anyOf"}:
        return len(limits) > 1
    if not limits & {"type", "enum", "const"}:
        return True
    if any(isinstance(value, dict | list) for value in literals(schema)):
        return True
    if "object" not in types_of(schema):
        return bool(limits & {"properties", "required", "additionalProperties"})
    declared = schema["properties"].keys()
    is_open = schema.get("additionalProperties", not declared) is not False
    return is_open or not declared >= set(schema.get("required", ()))
