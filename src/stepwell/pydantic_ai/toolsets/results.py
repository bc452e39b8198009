"""What a tool of Pydantic AI's returned, as a value that one of our tools might return."""

from collections.abc import Iterator
from copy import copy

from pydantic_ai.messages import (
    BinaryContent,
    CachePoint,
    FileUrl,
    TextContent,
    ToolReturn,
    ToolReturnPart,
)

from stepwell import Cancel, Snooze
from stepwell.agents import Attachment, ToolResult
from stepwell.pydantic_ai.models.history import attachment_of


def result_of(tool: str, returned: object) -> object:
    """Never raises: the tool has done its work, and raising would run it again."""
    if isinstance(returned, Snooze | Cancel | ToolResult | Attachment):
        return returned
    try:
        pieces = [each for each in map(_piece, _contents(tool, returned)) if each]
    except Exception as error:
        text = "Error: the tool ran, but its result cannot be stored as JSON."
        return ToolResult(text, is_error=True, cause=error)
    texts = [each for each in pieces if isinstance(each, str)]
    return "\n".join(texts) if len(texts) == len(pieces) else pieces


def _contents(tool: str, returned: object) -> Iterator[object]:
    """The value as Pydantic AI writes it, and then a `ToolReturn`'s further content."""
    whole = returned if isinstance(returned, ToolReturn) else ToolReturn(returned)
    part = ToolReturnPart(tool, whole.return_value)
    yield from part.content_items(mode="str") if part.files else [part.model_response_str()]
    yield from [whole.content] if isinstance(whole.content, str) else whole.content or ()


def _piece(content: object) -> str | Attachment | None:
    match content:
        case str(text) | TextContent(content=text):
            return text
        case CachePoint():
            return None
        case BinaryContent() | FileUrl() if content.vendor_metadata:
            content = copy(content)  # The file matters more than a vendor's hints about it.
            content.vendor_metadata = None
    return attachment_of(content) or f"[a file ({type(content).__name__}) cannot be attached]"
