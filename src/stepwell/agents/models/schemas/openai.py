"""Tools and output schemas as the servers of OpenAI's two formats accept them."""

from stepwell.agents.models.http.strict_schema import openai_format
from stepwell.agents.models.tool_spec import ToolSpec
from stepwell.agents.models.wire import Json


def function_fields(tool: ToolSpec, vendor: str | None, model: str) -> Json:
    return tool.to_wire("parameters")


def format_fields(schema: Json, vendor: str | None, model: str) -> Json:
    return openai_format(schema)
