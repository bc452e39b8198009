"""What an agent's definition holds of a custom loop, and which jobs answer that loop's calls."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, NamedTuple

from stepwell.agents.models import Message
from stepwell.agents.models.tool_spec import TOOL_NAME
from stepwell.queue.jobs.new_job import NewJob

UNKNOWN_CALLS = "unknown"
"""Marks a loop's reply with the indexes of its calls of tools that the model was not offered."""
OTHER_TOOLS = "*"


class LoopsTool(NamedTuple):
    job: NewJob
    show: bool


class LoopParts(NamedTuple):
    take_turn: Callable[[Any], Awaitable[None]]
    """It takes the step's state."""
    turn: Callable[[Any], Awaitable[None]]
    """The loop's own method, which takes a `LoopTurn`."""
    tools: Mapping[str, LoopsTool]

    def tool(self, name: str) -> LoopsTool:
        return self.tools.get(name) or self.tools[OTHER_TOOLS]

    def answers(self, name: str, agents_own: Collection[str]) -> bool:
        """A run that began before a deploy brought the loop may have its tool as the agent's."""
        return name in self.tools or name not in agents_own

    def job(self, name: str, *, is_taken: bool) -> NewJob:
        """The worker is named after the tool, unless that name would reach another worker."""
        job = self.tool(name).job
        if name in self.tools or is_taken or not TOOL_NAME.fullmatch(name):
            return job
        return NewJob({**job.spec, "worker": job.worker.removesuffix(OTHER_TOOLS) + name})


def unknown_calls(reply: Message) -> Collection[int]:
    calls: Collection[int] = (reply.marks or {}).get(UNKNOWN_CALLS, ())
    return calls
