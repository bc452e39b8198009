"""Tools and output schemas as Anthropic accepts them."""

from stepwell.agents.models.http.strict_schema import is_recursive, strict
from stepwell.agents.models.request import Request
from stepwell.agents.models.wire import Json


def write_tools(request: Request) -> list[Json]:
    return [tool.to_wire("input_schema") for tool in request.tools]


def enforced_output(request: Request) -> Json | None:
    schema = request.output_schema
    return None if schema is None or is_recursive(schema) else strict(schema, all_required=False)
