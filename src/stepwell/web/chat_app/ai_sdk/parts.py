"""The parts of a `UIMessage` that show a tool call or a file."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from stepwell.agents import Approval, ToolCall
from stepwell.agents.models import FileReference

Part = dict[str, Any]
FileUrl = Callable[[str], str]


def tool_part(key: str, call: ToolCall, approval: Approval | None) -> Part:
    part: Part = {
        "type": f"tool-{call.name}",
        "toolCallId": key,
        "state": "input-available",
        "input": call.arguments,
        "providerExecuted": True,  # Or the SDK would ask the page to run it.
    }
    if approval is None:
        return part
    if approval.approver == "user":
        # Early releases of the SDK send no decision on a call that the provider executes.
        part |= {"input": approval.arguments, "providerExecuted": False}
    if approval.state == "pending":
        return part | {"state": "approval-requested", "approval": {"id": approval.id}}
    approved = approval.state == "approved"
    is_undecided = approval.state in ("superseded", "expired")
    reason = {"reason": approval.reason or approval.state} if is_undecided else {}
    return part | {
        "state": "approval-responded" if approved else "output-denied",
        "approval": {"id": approval.id, "approved": approved, **reason},
    }


def file_parts(files: Sequence[FileReference], file_url: FileUrl) -> list[Part]:
    return [
        {
            "type": "file",
            "mediaType": it.media_type,
            "filename": it.name,
            "url": file_url(reference),
        }
        for it in files
        if (reference := it.reference) is not None
    ]


def output_of(text: str) -> object:
    """A result is stored as text. Pages expect the object or the list that a tool returned."""
    if not text.startswith(("{", "[")):
        return text or None
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return text
    return value
