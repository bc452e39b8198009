"""The capabilities that a job adds to a run, to steer it from outside and inside all others."""

from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from pydantic_ai import DeferredToolRequests, RunContext, UserError
from pydantic_ai.capabilities import (
    AbstractCapability,
    AgentNode,
    CapabilityOrdering,
    WrapperCapability,
)
from pydantic_ai.models import Model
from pydantic_ai.result import FinalResult
from pydantic_graph import End

from stepwell.pydantic_ai.agents import refusals

if TYPE_CHECKING:
    Node: TypeAlias = AgentNode[Any]
else:  # At run time that name is only a string.
    Node = Any
Next: TypeAlias = Node | End[FinalResult[Any]]
RunNode: TypeAlias = Callable[[Node], Awaitable[Next]]
AroundNode: TypeAlias = Callable[[RunContext[Any], Node, RunNode], Awaitable[Next]]
OnDeferral: TypeAlias = Callable[[DeferredToolRequests], None]


class Leave(Exception):
    """Ends a node at a point from which another job goes on."""


@dataclass
class Outermost(AbstractCapability[Any]):
    ctx: RunContext[Any] = field(init=False, repr=False)
    """The run's, once it has begun."""
    variables: Context = field(init=False, repr=False)
    """The context variables before the agent's own `before_run` hooks."""
    around_node: AroundNode | None = None
    on_deferral: OnDeferral | None = None
    leaves_at_tools: bool = False

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def before_run(self, ctx: RunContext[Any]) -> None:
        self.ctx, self.variables = ctx, copy_context()
        if ctx.root_capability is not None:
            refusals.check_run(ctx.root_capability)

    async def wrap_node_run(self, ctx: RunContext[Any], *, node: Node, handler: RunNode) -> Next:
        return await (self.around_node(ctx, node, handler) if self.around_node else handler(node))

    async def wrap_tool_validate(
        self, ctx: RunContext[Any], *, args: Any, handler: Callable[[Any], Awaitable[Any]], **_: Any
    ) -> Any:
        if self.leaves_at_tools:
            raise Leave
        return await handler(args)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> None:
        if self.on_deferral is not None:
            self.on_deferral(requests)


class OutermostInTrial(Outermost):
    """A trial's run gets no response from a model, but a hook may make up one, or an output."""

    async def wrap_tool_execute(self, ctx: RunContext[Any], **_: Any) -> NoReturn:
        raise UserError("a hook has called a tool, and a trial runs none")

    async def wrap_output_process(self, ctx: RunContext[Any], **_: Any) -> NoReturn:
        raise UserError("a hook has given an output, and a trial processes none")


@dataclass
class Innermost(AbstractCapability[Any]):
    wrap_model: Callable[[Model], Model] | None = None
    on_deferral: OnDeferral | None = None
    """It is given what the agent's own handlers have left."""
    variables: Context = field(init=False, repr=False)
    """The context variables after the agent's own `before_run` hooks."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def before_run(self, ctx: RunContext[Any]) -> None:
        self.variables = copy_context()

    def get_wrapper_model(self, model: Model) -> Model | None:
        return None if self.wrap_model is None else self.wrap_model(model)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> None:
        if self.on_deferral is not None:
            self.on_deferral(requests)


@dataclass
class AlreadyBegun(WrapperCapability[Any]):
    """A capability whose `before_run` has been called, in the run's first job."""

    async def before_run(self, ctx: RunContext[Any]) -> None:
        return None
