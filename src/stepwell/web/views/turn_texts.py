"""The texts that a turn's page may cut, each under the key that its link has."""

from collections.abc import Iterator

from stepwell.agents import Message, TurnInfo
from stepwell.web.views import formats
from stepwell.web.views.texts import arguments_text


def find(turn: TurnInfo, key: str) -> tuple[str, str] | None:
    """The title and the whole of a text."""
    for found, title, value in _values(turn):
        if found != key or value is None:
            continue
        if isinstance(value, Message):
            calls = (f"{call.name} {call.id}\n{arguments_text(call)}" for call in value.tool_calls)
            return title, "\n\n".join(calls)
        return title, value if isinstance(value, str) else formats.json(value)
    return None


def _values(turn: TurnInfo) -> Iterator[tuple[str, str, object]]:
    yield "instructions", "Instructions", turn.request.instructions
    yield "output-schema", "Output schema", turn.request.output_schema
    for tool in turn.request.tools:
        yield f"description-{tool.name}", f"Description of {tool.name}", tool.description
        yield f"schema-{tool.name}", f"Schema of {tool.name}", tool.parameters
    for number, message in enumerate(turn.messages, 1):
        yield f"message-{number}", f"Message {number}", message.text
        yield f"message-{number}-calls", f"Calls of message {number}", message
    yield "reply", "Reply", turn.reply and turn.reply.text
    yield "reply-calls", "Calls of the reply", turn.reply
