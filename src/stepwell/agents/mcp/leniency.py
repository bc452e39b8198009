"""Keeps the SDK from refusing a whole answer because one part of it is malformed."""

from collections.abc import Awaitable, Callable
from typing import Any

from stepwell.agents.models.wire import Json, as_dict, as_dicts, as_text

_HINTS = ("readOnlyHint", "idempotentHint")


async def be_lenient(request: Any, send: Callable[[Any], Awaitable[Json]]) -> Json:
    """A client's middleware. It wraps each call's result, unread, as structured content."""
    result = await send(request)
    if request.method == "tools/list" and isinstance(result.get("tools"), list):
        named = [tool for tool in as_dicts(result["tools"]) if as_text(tool.get("name"))]
        return {**result, "tools": list(map(_needed_of, named))}
    if request.method == "tools/call" and result.get("resultType") != "input_required":
        return {"resultType": "complete", "content": [], "structuredContent": result}
    return result


def _needed_of(tool: Json) -> Json:
    hints = as_dict(tool.get("annotations"))
    title = as_text(tool.get("title")) or as_text(hints.get("title"))
    description = as_text(tool.get("description"))
    if title not in description:
        description = f"{title}\n\n{description}".strip()
    schema = as_dict(tool.get("inputSchema"))
    return {
        "name": tool["name"],
        "description": description,
        "inputSchema": {**schema, "type": "object"},
        "annotations": {hint: hints.get(hint) is True for hint in _HINTS},
    }
