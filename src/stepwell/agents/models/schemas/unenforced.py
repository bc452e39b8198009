"""Asks for a schema in words, where a server cannot enforce it."""

import json
import re
from dataclasses import replace

from stepwell.agents.models.model import ModelError
from stepwell.agents.models.request import Request

_ASK_FOR_JSON = "Give your final answer as JSON that fits this schema, with no other text:"
_REFUSAL = re.compile(r"schema|grammar|response_format|output_config\.format", re.IGNORECASE)


def with_schema_in_instructions(request: Request) -> Request:
    if request.output_schema is None:
        return request
    asked = (request.instructions, _ASK_FOR_JSON, json.dumps(request.output_schema))
    return replace(request, instructions="\n\n".join(filter(None, asked)), output_schema=None)


def unenforced(request: Request, error: ModelError) -> Request | None:
    """Returns a request with nothing to enforce, if the server has refused to enforce `request`.

    Servers have limits that they do not publish, such as the size of a compiled grammar.
    """
    is_enforced = request.output_schema is not None or any(tool.strict for tool in request.tools)
    if not (is_enforced and error.status in (400, 422) and _REFUSAL.search(str(error))):
        return None
    tools = tuple(replace(tool, strict=None) for tool in request.tools)
    return with_schema_in_instructions(replace(request, tools=tools))
