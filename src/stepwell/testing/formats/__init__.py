"""The server's side of each model format: validates requests strictly, and writes replies."""

from stepwell.testing.formats.anthropic import MessagesHandler
from stepwell.testing.formats.handler import FormatHandler, ServerSentEvent
from stepwell.testing.formats.openai_chat import ChatHandler
from stepwell.testing.formats.openai_responses import ResponsesHandler

BY_PATH: dict[str, type[FormatHandler]] = {
    "/chat/completions": ChatHandler,
    "/responses": ResponsesHandler,
    "/messages": MessagesHandler,
}

__all__ = ["BY_PATH", "FormatHandler", "ServerSentEvent"]
