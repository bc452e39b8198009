"""The providers' rules for JSON schemas, stated apart from the code that fits schemas to them."""

from collections.abc import Iterator

from stepwell.agents.models.wire import Json, as_dict


def openai_refusal(functions: list[Json], format: Json) -> str:
    """Returns why OpenAI would refuse these functions or this output format, or else ""."""
    return next(_strict(format.get("schema"), True), "") if format.get("strict") else ""


def anthropic_refusal(tools: list[Json], output_schema: object) -> str:
    """Returns why Anthropic would refuse these tools or this output schema, or else ""."""
    return next(_strict(output_schema, False), "")


def _strict(schema: object, all_required: bool) -> Iterator[str]:
    given = as_dict(schema)
    properties = as_dict(given.get("properties"))
    if given.get("type") == "object":
        if given.get("additionalProperties") is not False:
            yield "each object in a strict schema needs additionalProperties: false"
        if all_required and (optional := sorted(properties.keys() - given.get("required", ()))):
            yield f"a strict schema must require {optional}"
    parts = [*properties.values(), *as_dict(given.get("$defs")).values(), *given.get("anyOf", ())]
    for part in filter(None, [*parts, given.get("items")]):
        yield from _strict(part, all_required)
