"""Handing a conversation to another agent, which goes on with the same run."""

from collections.abc import Sequence
from itertools import takewhile
from typing import TYPE_CHECKING

from stepwell.agents.approvals.policy import Gate
from stepwell.agents.context_window.window import unsigned
from stepwell.agents.models import Message
from stepwell.agents.steps.state import Stage
from stepwell.agents.steps.tool import Tool
from stepwell.errors import ConfigError

if TYPE_CHECKING:
    from stepwell.agents.steps.workers import Crew

_HANDED = " has handed the conversation to "


def hand_off_tool(
    giver: "Crew", taker: "Crew", name: str, description: str | None, gate: Gate
) -> Tool:
    if taker is giver:
        raise ConfigError(f"{giver.name} cannot hand a conversation to itself")
    if taker.profile.output_type != giver.profile.output_type:
        raise ConfigError(f"{taker.name} ends {giver.name}'s runs, so it needs the same output=")

    async def transfer() -> str:
        return _receipt(giver, taker)

    return Tool(transfer, name, description or f"Hand the conversation to {taker.name}.", gate)


def chosen_successor(stage: Stage) -> "Crew | None":
    """The first that the last reply's calls named. It takes over once they all have results."""
    results = list(takewhile(lambda each: each.role == "tool", reversed(stage.messages())))
    for result in reversed(results):
        taker = stage.crew.successors.get(result.tool_name or "")
        if taker is not None and result.text == _receipt(stage.crew, taker):
            return taker
    return None


def as_taken_over(messages: Sequence[Message]) -> Sequence[Message]:
    """Less the reasoning that was signed together with another agent's instructions and tools."""
    for at in reversed(range(len(messages))):
        if messages[at].role == "tool" and _HANDED in messages[at].text[:100]:
            return [*map(unsigned, messages[:at]), *messages[at:]]
    return messages


def _receipt(giver: "Crew", taker: "Crew") -> str:
    """It names the giver, so that the taker does not act on the same results and pass them on."""
    return f"{giver.name}{_HANDED}{taker.name}."
