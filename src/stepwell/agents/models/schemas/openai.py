"""Tools and output schemas as the servers of OpenAI's two formats accept them."""

import json

from stepwell.agents.models.schemas.fit import fitted, remembered
from stepwell.agents.models.schemas.keywords import mapped, parts, types_of, walk, without
from stepwell.agents.models.schemas.rules import Rules, rules_for
from stepwell.agents.models.schemas.strict import literals, strict
from stepwell.agents.models.schemas.tools import tool_fields
from stepwell.agents.models.tool_spec import ToolSpec
from stepwell.agents.models.wire import Json

_AZURE_LONGEST_DESCRIPTION = 1024


def function_fields(tool: ToolSpec, vendor: str | None, model: str) -> Json:
    rules = rules_for(vendor, model)
    enforced = _enforced(json.dumps(tool.parameters), rules) if tool.strict else None
    fields = tool_fields(tool, rules, "parameters", enforced)
    description = fields.get("description", "")
    if vendor == "azure.ai.openai" and len(description) > _AZURE_LONGEST_DESCRIPTION:
        fields["description"] = description.partition("\n\n")[0][:_AZURE_LONGEST_DESCRIPTION]
        fields["parameters"]["description"] = description
    return fields


def format_fields(schema: Json, vendor: str | None, model: str) -> Json:
    text, rules = json.dumps(schema), rules_for(vendor, model)
    enforced = _enforced(text, rules)
    return {"name": "answer", "schema": enforced or fitted(text, rules), "strict": bool(enforced)}


@remembered
def _enforced(text: str, rules: Rules) -> Json | None:
    schema = strict(text)
    if schema is None or _is_too_large(schema) or any(map(_needs_omission, walk(schema))):
        return None
    if rules.is_openapi:  # Such a server enforces its own subset as it is.
        return fitted(text, rules)
    return _all_required(schema)


def _all_required(schema: Json) -> Json:
    written = mapped(schema, _all_required)
    if "$ref" in written and len(written) > 1:  # Nothing may stand beside a reference.
        return {"anyOf": [{"$ref": written["$ref"]}], **without(written, "$ref")}
    return (
        written | {"required": list(written["properties"])} if "properties" in written else written
    )


def _needs_omission(schema: Json) -> bool:
    """Whether the model would have to invent a value, if every property were required."""
    properties = schema.get("properties", {})
    optional = properties.keys() - schema.get("required", ())
    return not all(_can_be_blank(properties[name]) for name in optional)


def _can_be_blank(schema: Json) -> bool:
    return (
        '"default": ' in schema.get("description", "")
        or bool({"null", "array"}.intersection(types_of(schema)))
        or any(map(_can_be_blank, schema.get("anyOf", ())))
    )


def _is_too_large(schema: Json) -> bool:
    """Whether a schema is past the limits that OpenAI's guide to structured outputs gives."""
    names = [name for part in walk(schema) for name in part.get("properties", ())]
    enums = [list(map(str, literals(part))) for part in walk(schema)]
    values = [value for enum in enums for value in enum]
    return (
        len(names) > 5000
        or len(values) > 1000
        or sum(map(len, [*names, *values, *schema.get("$defs", ())])) > 120_000
        or any(len(enum) > 250 and sum(map(len, enum)) > 15_000 for enum in enums)
        or any('"' in text or "\n" in text for text in (*names, *values))
        or _depth(schema) > 10
    )


def _depth(schema: Json) -> int:
    return ("properties" in schema) + max(map(_depth, parts(schema)), default=0)
