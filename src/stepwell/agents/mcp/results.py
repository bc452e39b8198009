"""Converts an MCP tool's result to the text that the model receives."""

from mcp.types import (
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ResourceLink,
    TextContent,
    TextResourceContents,
)

from stepwell.queue import json_text


def as_text(result: CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return json_text.dumps(result.structured_content)
    return "\n".join(map(_block_text, result.content))


def _block_text(block: ContentBlock) -> str:
    match block:
        case TextContent(text=text) | EmbeddedResource(resource=TextResourceContents(text=text)):
            return text
        case ResourceLink():
            return f"[{block.name}: {block.uri}]"
        case EmbeddedResource():
            return f"[not shown: {block.resource.uri}]"
        case _:
            return f"[not shown: {block.mime_type}]"
