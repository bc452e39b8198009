"""How a hand-off shows in a transcript, and what the next agent's model is shown of the past."""

from collections.abc import Sequence

from stepwell.agents.context_window.window import unsigned
from stepwell.agents.models import Message

_HANDED = " has handed the conversation to "


def receipt(giver: str, recipient: str) -> str:
    """The result of a hand-off's tool call.

    The text names the giver, so that the recipient does not take it for a hand-off of its own.
    """
    return f"{giver}{_HANDED}{recipient}."


def last_hand_off(messages: Sequence[Message]) -> int:
    """The position of the last receipt, or 0 if there is none."""
    for at in reversed(range(len(messages))):
        if messages[at].role == "tool" and _HANDED in messages[at].text[:100]:
            return at
    return 0


def as_taken_over(messages: Sequence[Message]) -> Sequence[Message]:
    """Drop the signed reasoning from before the last hand-off: it belongs to another prompt."""
    at = last_hand_off(messages)
    return [*map(unsigned, messages[:at]), *messages[at:]]
