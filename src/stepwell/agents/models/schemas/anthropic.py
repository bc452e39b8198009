"""Tools and output schemas as Anthropic accepts them."""

import json
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from stepwell.agents.models.request import Request
from stepwell.agents.models.schemas.fit import remembered
from stepwell.agents.models.schemas.keywords import references, types_of, walk, without
from stepwell.agents.models.schemas.rules import rules_for
from stepwell.agents.models.schemas.strict import strict
from stepwell.agents.models.schemas.tools import tool_fields
from stepwell.agents.models.wire import Json

# These limits hold for all the enforced schemas of one request together.
_MOST_STRICT_TOOLS = 20
_MOST_OPTIONAL = 24
_MOST_UNIONS = 16


class _Strict(NamedTuple):
    schema: Json
    optional: int
    unions: int


def write_tools(request: Request, model: str) -> list[Json]:
    """A strict tool that would take the request past a limit is offered without enforcement."""
    rules = rules_for(None, model, is_anthropic=True)
    output = _strict(request.output_schema)
    enforced = [output] if output else []
    most = len(enforced) + _MOST_STRICT_TOOLS
    written = []
    for tool in request.tools:
        own = _strict(tool.parameters) if tool.strict and len(enforced) < most else None
        schema = None
        if own and _within_limits([*enforced, own]):
            enforced.append(own)
            schema = own.schema
        written.append(tool_fields(tool, rules, "input_schema", schema))
    return written


def enforced_output(request: Request) -> Json | None:
    """Returns the output schema to enforce, or None if it must go in the instructions."""
    output = _strict(request.output_schema)
    return output.schema if output else None


def _strict(schema: Json | None) -> _Strict | None:
    return None if schema is None else _measured(json.dumps(schema))


@remembered
def _measured(text: str) -> _Strict | None:
    schema = strict(text)
    if schema is None or _is_recursive(schema):
        return None
    optional = unions = 0
    for part in walk(without(schema, "$defs")):  # The server does not count definitions.
        properties = part.get("properties", {})
        optional += len(properties.keys() - part.get("required", ()))
        unions += sum("anyOf" in each or len(types_of(each)) > 1 for each in properties.values())
    measured = _Strict(schema, optional, unions)
    return measured if _within_limits([measured]) else None


def _within_limits(schemas: list[_Strict]) -> bool:
    return (
        sum(each.optional for each in schemas) <= _MOST_OPTIONAL
        and sum(each.unions for each in schemas) <= _MOST_UNIONS
    )


def _is_recursive(schema: Json) -> bool:
    uses = {name: references(each) for name, each in schema.get("$defs", {}).items()}
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        return True
    return False
