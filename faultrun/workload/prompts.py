"""A user message that spells out which tools the model is to call, and what a step fans out to."""

from dataclasses import dataclass, field
from typing import Self

from stepwell.agents import ToolCall

DELEGATE = "delegate"
_CHILDS_TURNS = [["charge", "ponder"]]


@dataclass(frozen=True)
class Prompt:
    conversation: str
    number: int
    turns: list[list[str]]
    """The tools of each turn before the answer."""
    rounds: list[list[str]] = field(default_factory=list)
    """For the planner, the kinds of children in each round."""

    @property
    def text(self) -> str:
        own = " ".join([self.conversation, str(self.number), *map(",".join, self.turns)])
        return " | ".join([own, *map(",".join, self.rounds)])

    @classmethod
    def read(cls, text: str) -> Self:
        own, *rounds = text.split(" | ")
        conversation, number, *turns = own.split()
        tools, kinds = ([each.split(",") for each in listed] for listed in (turns, rounds))
        return cls(conversation, int(number), tools, kinds)

    def calls(self, turn: int) -> list[tuple[str, dict[str, str]]]:
        """Each tool of that turn, with arguments that hold a key that no other call has."""
        tools = self.turns[turn] if turn < len(self.turns) else []
        place = f"{self.conversation}/{self.number}/{turn}"
        return [(tool, _arguments(tool, f"{place}/{index}")) for index, tool in enumerate(tools)]


def key_of(call: ToolCall) -> str:
    if call.name == DELEGATE:
        return Prompt.read(call.arguments["request"]).conversation
    return str(call.arguments["key"])


def _arguments(tool: str, key: str) -> dict[str, str]:
    return {"request": Prompt(key, 0, _CHILDS_TURNS).text} if tool == DELEGATE else {"key": key}
