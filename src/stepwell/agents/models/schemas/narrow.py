"""Keeps the keywords that a provider accepts, and tells the model the rest in descriptions."""

import json
import re
from typing import Any

from stepwell.agents.models.descriptions.texts import described
from stepwell.agents.models.schemas.keywords import DEEPEST, either, mapped, types_of, without
from stepwell.agents.models.schemas.rules import Rules
from stepwell.agents.models.wire import Json, as_dict, as_dicts

_AT_ROOT = ("type", "title", "description", "properties", "required", "additionalProperties")
_MAY_ADD_PROPERTIES = {"allOf", "anyOf", "oneOf", "if", "dependentSchemas", "dependentRequired"}
_MAY_ADD_PROPERTIES |= {"$ref", "definedAt", "minProperties"}
_OF_TYPE = {
    "object": ("properties", "required"),
    "array": ("items", "minItems", "maxItems"),
    "string": ("enum", "format", "pattern", "minLength", "maxLength"),
    "number": ("minimum", "maximum"),
    "integer": ("minimum", "maximum"),
    "boolean": (),
    "null": (),
}
_TYPED = {key for keys in _OF_TYPE.values() for key in keys}
_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number"}
# Lookarounds, back references, Unicode classes and set operations differ between regex engines.
_UNPORTABLE = re.compile(r"\(\?[^:]|\\[^dDwWsSbnrt\W]|\[[^\]]*\[|--|&&|~~|\|\|")


def narrowed_root(schema: Json, rules: Rules) -> Json:
    rest = without(schema, *_AT_ROOT)
    if "object" not in (types_of(schema) or ["object"]):
        rest["type"] = schema["type"]
    root = {key: value for key, value in schema.items() if key in _AT_ROOT}
    return _narrowed(root | {"type": "object"}, rest, rules, 0)


def narrowed(schema: Json, rules: Rules, depth: int = 0) -> Json:
    """Returns a schema that keeps to `rules`, and allows at least what `schema` allows."""
    return noted({}, schema) if depth > DEEPEST else _narrowed(schema, {}, rules, depth)


def noted(schema: Json, keywords: Json) -> Json:
    return described(schema, json.dumps(keywords, ensure_ascii=False)) if keywords else schema


def _narrowed(schema: Json, taken_out: Json, rules: Rules, depth: int) -> Json:
    given, rest = _respelled(schema, rules)
    kept = {key: value for key, value in given.items() if _is_accepted(key, value, rules)}
    rest |= taken_out | {key: value for key, value in given.items() if key not in kept}
    if rules.is_openapi:
        kept = _with_matching_keywords(kept, rest)
    elif "patternProperties" in rest:
        if "additionalProperties" in kept:
            rest["additionalProperties"] = kept["additionalProperties"]
        kept["additionalProperties"] = True
    elif "properties" in kept and rest.keys() & _MAY_ADD_PROPERTIES:
        kept.setdefault("additionalProperties", True)
    kept = mapped(kept, lambda part: narrowed(part, rules, depth + 1))
    if "array" in types_of(kept):
        kept.setdefault("items", {})
    if "object" in types_of(kept):
        kept.setdefault("properties", {})
    return noted(_with_one_type(kept) if rules.is_openapi else kept, rest)


def _respelled(given: Json, rules: Rules) -> tuple[Json, Json]:
    """Returns the schema in more widely accepted keywords, and what those leave unsaid."""
    schema, unsaid = dict(given), {}
    if "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")
        unsaid["oneOf"] = "exactly one of the choices must fit"
    if positions := as_dicts(schema.pop("prefixItems", None)):
        unsaid = unsaid | {key: given[key] for key in ("prefixItems", "items") if key in given}
        others = schema.get("items", {})
        if others == {"not": {}} or schema.get("maxItems") in range(len(positions) + 1):
            schema["items"] = either(positions)
            if schema["items"] == positions[0]:  # The positions are all alike.
                del unsaid["prefixItems"]
        else:
            schema["items"] = either([*positions, others]) if others else {}
    if "const" in schema and "const" not in rules.keywords:
        schema["enum"] = [schema.pop("const")]
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if "type" not in schema and isinstance(values, list):
        kinds = {_TYPE_NAMES.get(type(value)) for value in values}
        if len(kinds) == 1 and None not in kinds:
            schema["type"] = kinds.pop()
    return schema, unsaid


def _is_accepted(key: str, value: Any, rules: Rules) -> bool:
    if key not in rules.keywords:
        return False
    match key:
        case "type":
            kinds = types_of({"type": value})
            return 0 < len(kinds) == sum(kind in kinds for kind in _OF_TYPE)
        case "title" | "description":
            return isinstance(value, str)
        case "format":
            return isinstance(value, str) and (rules.formats is None or value in rules.formats)
        case "pattern":
            return isinstance(value, str) and _is_portable(value)
        case "enum" | "anyOf" | "examples":
            return isinstance(value, list) and bool(value)
        case "properties":
            return isinstance(value, dict)
        case "uniqueItems":
            return isinstance(value, bool)
        case "minLength" | "maxLength" | "minItems" | "maxItems":
            return type(value) is int and value >= 0
        case "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum":
            return type(value) in (int, float)
        case "multipleOf":
            return type(value) in (int, float) and value > 0
    return True


def _is_portable(pattern: str) -> bool:
    try:
        return len(pattern) < 500 and not _UNPORTABLE.search(pattern) and bool(re.compile(pattern))
    except (re.error, OverflowError):
        return False


def _with_matching_keywords(kept: Json, rest: Json) -> Json:
    """Moves to `rest` what an OpenAPI schema of this type may not hold."""
    if len(types_of(kept)) > 1 and "anyOf" in kept:
        rest["anyOf"] = kept["anyOf"]
    unfit = _TYPED.difference(*(_OF_TYPE[kind] for kind in types_of(kept)))
    if not all(isinstance(value, str) and value for value in kept.get("enum", ())):
        unfit.add("enum")
    if not as_dict(kept.get("properties")).keys() >= set(kept.get("required", ())):
        unfit.add("required")
    rest |= {key: value for key, value in kept.items() if key in unfit}
    return without(kept, *unfit)


def _with_one_type(schema: Json) -> Json:
    choices = [
        {"type": kind} | {key: schema[key] for key in _OF_TYPE[kind] if key in schema}
        for kind in types_of(schema)
    ]
    return without(schema, "type", *_TYPED) | either(choices)
