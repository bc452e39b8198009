"""The providers' rules for JSON schemas, stated apart from the code that fits schemas to them."""

import re
from collections.abc import Iterator

from stepwell.agents.models.wire import Json, as_dict, as_dicts, as_text

_COMBINING = {"anyOf", "oneOf", "allOf"}
_ENFORCEABLE = {"type", "title", "description", "enum", "const", "format", "anyOf", "$ref", "$defs"}
_ENFORCEABLE |= {"properties", "required", "additionalProperties", "items", "pattern", "minItems"}
_OPENAI_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_OPENAI_BOUNDS |= {"maxItems", "minLength", "maxLength"}
_PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_UNSUPPORTED_REGEX = re.compile(r"(?<!\\)(\(\?<?[=!]|\\[pP]\{)")


def openai_refusal(functions: list[Json], format: Json) -> str:
    """Returns why OpenAI would refuse these functions or this output format, or else ""."""
    asked = [(each.get("parameters"), each.get("strict")) for each in functions]
    asked.append((format.get("schema"), format.get("strict")))
    problems = (
        problem
        for schema, is_strict in asked
        if schema is not None
        for problem in _openai_problems(as_dict(schema), bool(is_strict))
    )
    return next(problems, "")


def anthropic_refusal(tools: list[Json], output_schema: object) -> str:
    """Returns why Anthropic would refuse these tools or this output schema, or else ""."""
    return next(_anthropic_problems(tools, output_schema), "")


def _openai_problems(schema: Json, is_strict: bool) -> Iterator[str]:
    yield from _common_problems(schema, _COMBINING | {"enum", "not"})
    for part in _within(schema):
        if "array" in _types(part) and "items" not in part:
            yield "an array schema is missing items"
        if "object" in _types(part) and "properties" not in part:
            yield "an object schema is missing properties"
        patterns = [as_text(part.get("pattern")), *as_dict(part.get("patternProperties"))]
        if any(map(_UNSUPPORTED_REGEX.search, patterns)):
            yield "a pattern may hold no lookaround and no Unicode class"
    if not is_strict:
        return
    yield from _strict_problems(schema, _ENFORCEABLE | _OPENAI_BOUNDS)
    for part in _within(schema):
        if optional := _optional(part):
            yield f"a strict schema must require {optional}"
        if "$ref" in part and len(part) > 1:
            yield "$ref cannot have other keywords beside it in a strict schema"
    if sum(len(part.get("enum", ())) for part in _within(schema)) > 1000:
        yield "a strict schema may have at most 1000 enum values"
    if sum(len(part.get("properties", ())) for part in _within(schema)) > 5000:
        yield "a strict schema may have at most 5000 properties"
    if _nesting(schema) > 10:
        yield "a strict schema may have at most 10 levels of nesting"


def _anthropic_problems(tools: list[Json], output_schema: object) -> Iterator[str]:
    for tool in tools:
        schema = as_dict(tool.get("input_schema"))
        yield from _common_problems(schema, _COMBINING)
        if not all(map(_PROPERTY_NAME.fullmatch, as_dict(schema.get("properties")))):
            yield f"property keys should match the pattern {_PROPERTY_NAME.pattern}"
    enforced = [as_dict(tool.get("input_schema")) for tool in tools if tool.get("strict")]
    if len(enforced) > 20:
        yield "a request may have at most 20 strict tools"
    enforced += as_dicts(output_schema)
    for schema in enforced:
        yield from _strict_problems(schema, _ENFORCEABLE | {"default", "allOf"})
        if _is_recursive(schema):
            yield "a strict schema may not be recursive"
    counted = [part for schema in enforced for part in _within(schema | {"$defs": {}})]
    parameters = [as_dict(p) for part in counted for p in as_dict(part.get("properties")).values()]
    if sum(len(_optional(part)) for part in counted) > 24:
        yield "schemas contain too many optional parameters (limit: 24)"
    if sum("anyOf" in each or len(_types(each)) > 1 for each in parameters) > 16:
        yield "schemas contain too many parameters with union types (limit: 16)"


def _common_problems(schema: Json, not_at_root: set[str]) -> Iterator[str]:
    if schema.get("type") != "object" or schema.keys() & not_at_root:
        yield f"a schema must have type object, and none of {sorted(not_at_root)} at the top level"
    for part in _within(schema):
        bounds = (part.get("exclusiveMinimum"), part.get("exclusiveMaximum"), part.get("required"))
        if isinstance(part.get("items"), list) or any(isinstance(each, bool) for each in bounds):
            yield "a schema must match JSON Schema draft 2020-12"


def _strict_problems(schema: Json, keywords: set[str]) -> Iterator[str]:
    known = {"#", *(f"#/$defs/{name}" for name in as_dict(schema.get("$defs")))}
    for part in _within(schema):
        if "object" in _types(part) and part.get("additionalProperties") is not False:
            yield "each object in a strict schema needs additionalProperties: false"
        if not part.keys() & {"type", "enum", "const", "anyOf", "allOf", "$ref"}:
            yield "each part of a strict schema needs a type"
        if others := sorted(part.keys() - keywords):
            yield f"a strict schema does not support {others}"
        if part.get("$ref", "#") not in known:
            yield "a reference in a strict schema must name one of its $defs"


def _is_recursive(schema: Json) -> bool:
    named = {f"#/$defs/{name}": part for name, part in as_dict(schema.get("$defs")).items()}
    uses = {ref: {each.get("$ref") for each in _within(part)} for ref, part in named.items()}
    while leaves := [ref for ref, used in uses.items() if used.isdisjoint(uses)]:
        for ref in leaves:
            del uses[ref]
    return bool(uses) or any(part.get("$ref") == "#" for part in _within(schema))


def _within(schema: Json) -> Iterator[Json]:
    yield schema
    for part in _children(schema):
        yield from _within(part)


def _children(schema: Json) -> Iterator[Json]:
    for key in ("properties", "patternProperties", "$defs", "definitions"):
        yield from as_dicts(list(as_dict(schema.get(key)).values()))
    for key in ("items", "prefixItems", "additionalProperties", "not", "anyOf", "oneOf", "allOf"):
        yield from as_dicts(schema.get(key))


def _nesting(schema: Json) -> int:
    return ("object" in _types(schema)) + max(map(_nesting, _children(schema)), default=0)


def _optional(schema: Json) -> list[str]:
    return sorted(as_dict(schema.get("properties")).keys() - schema.get("required", ()))


def _types(schema: Json) -> list[object]:
    kind = schema.get("type")
    return kind if isinstance(kind, list) else [kind]
