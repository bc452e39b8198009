"""Decides which of a provider's native blocks, such as signed reasoning, are sent back to it."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from stepwell.agents.models.message import Message, Native
from stepwell.agents.models.reply import Reply
from stepwell.agents.models.wire import Json
from stepwell.errors import InvalidInput


class Origin(NamedTuple):
    """A format at an address, and a model there. Only this origin can read the blocks it signed."""

    provider: str
    model: str

    def native(self, blocks: Json) -> Native | None:
        return Native(self.provider, self.model, blocks) if blocks else None

    def verbatim(self, items: list[Json], text: str, calls: int) -> Native | None:
        """Stores a reply's items as they were received, for `verbatim_items` to read."""
        return self.native({"items": items, "of": _fingerprint(text, calls)})

    def made_any(self, messages: Sequence[Message]) -> bool:
        return any(message.native for message in self.own_only(messages))

    def own_only(self, messages: Sequence[Message]) -> list[Message]:
        """Returns the transcript with only the blocks made by this origin since its fresh start.

        A fresh start is a reply that `as_fresh_start` has marked. The latest one counts.
        """
        kept: list[Message] = []
        is_stale = False
        for message in reversed(messages):
            if not isinstance(message, Message):
                raise InvalidInput(
                    f"a transcript holds Messages, such as Message.user(text), "
                    f"not {type(message).__name__}"
                )
            if native := message.native:
                if is_stale or (native.provider, native.model) != self:
                    message = replace(message, native=None)
                else:
                    is_stale = "fresh_start" in native.blocks
            kept.append(message)
        return kept[::-1]

    def as_fresh_start(self, reply: Reply) -> Reply:
        """Marks a reply as made without earlier native blocks, which its signatures depend on."""
        blocks = reply.native.blocks if reply.native else {}
        return replace(reply, native=self.native(blocks | {"fresh_start": True}))


def verbatim_items(message: Message) -> list[Json] | None:
    """Returns the reply's original items, or None if none are stored or the message was edited."""
    blocks = message.native.blocks if message.native else {}
    if "items" in blocks and blocks["of"] == _fingerprint(message.text, len(message.tool_calls)):
        return list(blocks["items"])
    return None


def _fingerprint(text: str, calls: int) -> int:
    return zlib.crc32(text.encode(errors="replace"), calls)
