"""What later requests owe to the tools that the server runs itself, such as web search."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from stepwell.agents.models.http.replay import verbatim_items
from stepwell.agents.models.message import Message
from stepwell.agents.models.wire import Json, as_dicts, as_text

CONTAINER = "container"

_CALLS = ("server_tool_use", "mcp_tool_use")


def container_field(messages: Sequence[Message], extra: Json) -> Json | str | None:
    """Returns the container that the server's tools last ran in, if this request needs it."""
    # Pending calls need their container. After those, only code execution has files to come back
    # to, and a request that runs no code is refused if it names a container.
    kinds = (as_text(tool.get("type")) for tool in as_dicts(extra.get("tools")))
    keeps_files = any(kind.startswith("code_execution") for kind in kinds)
    for message in reversed(messages):
        if message.role == "user" and not keeps_files:
            break
        if container := message.native and as_text(message.native.blocks.get(CONTAINER)):
            # An id goes beside the user's skills in an object, but is refused alone in one.
            return {"id": container} if isinstance(extra.get(CONTAINER), dict) else container
    return None


def with_paired_calls(messages: Iterable[Message]) -> list[Message]:
    """Drops the native blocks of replies in which a server's call or its result stands alone.

    A call that is made beside one of ours has its result in the next reply. The server waits for
    that only through our tools' results: a note or a user's message abandons it.
    """
    paired = list(messages)
    pending: set[str] = set()
    since = 0
    for position, message in enumerate(paired):
        if not pending:
            since = position
        if message.role == "tool" or not (pending or message.native):
            continue
        blocks = verbatim_items(message) or []
        pending |= {as_text(block.get("id")) for block in blocks if block.get("type") in _CALLS}
        answered = {as_text(block["tool_use_id"]) for block in blocks if "tool_use_id" in block}
        if message.role == "assistant" and answered <= pending:
            pending -= answered
        else:
            paired[since : position + 1] = [
                replace(each, native=None) for each in paired[since : position + 1]
            ]
            pending.clear()
    return paired
