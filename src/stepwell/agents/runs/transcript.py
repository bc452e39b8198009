"""A conversation's messages, put together from parts that may arrive in any order."""

from collections.abc import Mapping

from stepwell.agents.models import Message


class Transcript:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        """The messages up to the first position that is still missing."""
        self.withheld: set[int] = set()
        """The positions of the messages that readers do not see."""
        self.characters = 0
        self._ahead: dict[int, Message] = {}

    def add(self, by_position: Mapping[int, Message]) -> None:
        for at, each in by_position.items():
            if at >= len(self.messages):
                self._ahead[at] = each
        while (message := self._ahead.pop(len(self.messages), None)) is not None:
            if message.role == "tool" and message.call_id is None:
                message = self._paired(message)
            self.messages.append(message)
            self.characters += _size(message)

    def _paired(self, result: Message) -> Message:
        """Fill in the call of a cancelled call's result, which the database writes without it."""
        earlier = next(n for n, other in enumerate(reversed(self.messages)) if other.role != "tool")
        call = self.messages[-1 - earlier].tool_calls[earlier]
        return Message.tool(call, result.text, is_error=result.is_error)


def _size(message: Message) -> int:
    size = 500 + len(message.text)
    for call in message.tool_calls:
        size += 2 * len(call.raw_arguments or str(call.arguments))
    for attachment in message.attachments:
        size += len(attachment.data or "")
    return size if message.native is None else size + len(str(message.native.blocks))
