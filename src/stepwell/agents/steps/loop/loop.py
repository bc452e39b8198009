"""The protocol of a custom loop, and the workers that it needs."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol

from typing_extensions import TypeVar

from stepwell.agents.approvals.policy import take_approval_policy
from stepwell.agents.definition.loop_parts import OTHER_TOOLS, LoopParts, LoopsTool
from stepwell.agents.definition.offers import take_flag
from stepwell.agents.models.tool_spec import TOOL_NAME
from stepwell.agents.steps.load_step import StepBody
from stepwell.agents.steps.loop.call import LoopCall, LoopTool
from stepwell.agents.steps.loop.turn import LoopTurn, take_loops_turn
from stepwell.agents.steps.results.result import ToolResult
from stepwell.errors import ConfigError
from stepwell.queue.jobs.new_job import NewJob
from stepwell.queue.jobs.returns import Cancel, Snooze

C = TypeVar("C", default=Any, contravariant=True)

_NOT_FOR_LOOPS = {"approval", "when", "sequential", "name", "aliases", "isolate"}


class Loop(Protocol[C]):
    """Takes an agent's turns, and answers the calls of the tools that it offers in them.

    Each call of a method is one attempt at a job, on any node. What a later job needs goes in a
    message's `marks`, as JSON under the key "loop".
    """

    @property
    def tools(self) -> Mapping[str, Mapping[str, Any]]:
        """The `CallOptions` of each tool that is known beforehand, and under "*" of the rest."""

    async def turn(self, turn: LoopTurn[C], /) -> None:
        """Take a turn, and end it with `call_tools`, `ask_again`, `finish` or `fail`."""

    async def call(self, call: LoopCall[C], /) -> ToolResult | Snooze | Cancel | None:
        """Answer a call. Returning None leaves it to the next batch that lists it."""


def require_loop(loop: object, compaction: object) -> None:
    if isinstance(loop, type) or not all(hasattr(loop, each) for each in ("tools", "turn", "call")):
        raise ConfigError(f"loop must be an object with tools, turn and call, not {loop!r}")
    tools = getattr(loop, "tools", None)
    if not (isinstance(tools, Mapping) and all(isinstance(v, Mapping) for v in tools.values())):
        raise ConfigError('a loop\'s tools must be a dict of options, like {"pay": {"show": True}}')
    if compaction is not None:
        raise ConfigError("an agent with loop= takes no compaction=: the loop keeps the history")


def parts_of(
    loop: Loop, register: Callable[[str, StepBody, Mapping[str, Any]], NewJob]
) -> LoopParts:
    """`register` makes the worker of a tool, given its name, and returns its job."""
    tools = {}
    for name, given in {OTHER_TOOLS: {}, **loop.tools}.items():
        options = dict(given)
        if name != OTHER_TOOLS and not TOOL_NAME.fullmatch(name):
            raise ConfigError(f"{name!r} is no tool's name: use 1 to 64 letters, digits, _ or -")
        if left := options.keys() & _NOT_FOR_LOOPS:
            raise ConfigError(f"{name}: a tool that a loop offers takes no {min(left)}=")
        tool = LoopTool(loop.call, take_approval_policy(options, tool_may_ask=True))
        show = take_flag(options, "show", name)
        body = tool.answer_any if name == OTHER_TOOLS else tool.answer
        tools[name] = LoopsTool(register(name, body, options), show)
    return LoopParts(partial(take_loops_turn, loop.turn), loop.turn, tools)
