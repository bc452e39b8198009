"""One job's stay in a Pydantic AI run, which it enters where the last job left."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from copy import copy
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from pydantic_ai import Agent, AgentRun, FunctionToolset, Tool, UserError, exceptions
from pydantic_ai.capabilities import AbstractCapability, DynamicCapability
from pydantic_ai.messages import ModelMessage, UserContent, UserPromptPart
from pydantic_ai.models import Model
from pydantic_ai.usage import RunUsage, UsageLimits

from stepwell.agents import LoopCall, LoopTurn, NeedsApproval, OfContext, Reason
from stepwell.pydantic_ai.agents import deps, refusals
from stepwell.pydantic_ai.agents.output_type import OutputNotStored, OutputType
from stepwell.pydantic_ai.agents.steps.hooks import (
    AlreadyBegun,
    AroundNode,
    Innermost,
    Leave,
    Next,
    Node,
    Outermost,
    OutermostInTrial,
)
from stepwell.pydantic_ai.agents.steps.metering import WrapModel
from stepwell.pydantic_ai.agents.storage.history import History
from stepwell.pydantic_ai.agents.storage.progress import Progress
from stepwell.pydantic_ai.agents.storage.results import Failure
from stepwell.pydantic_ai.context import in_context
from stepwell.pydantic_ai.models.clients import ModelPerLoop
from stepwell.pydantic_ai.models.history import part_of

_REASONS: tuple[tuple[type[Exception], Reason], ...] = (
    (exceptions.UsageLimitExceeded, "budget"),
    (exceptions.OutputRetriesExceeded, "output"),
    (OutputNotStored, "output"),
    (exceptions.UnexpectedModelBehavior, "model"),
    (exceptions.RunCancelled, "cancelled"),
)


@dataclass(frozen=True)
class Durable:
    """What `durable` was given."""

    name: str
    agent: Agent[Any, Any]
    deps: OfContext[Any, Any] | None
    model: ModelPerLoop | None
    """The model that was given in place of the agent's own."""
    own_model: ModelPerLoop | None
    wrap_model: WrapModel | None
    usage_limits: UsageLimits | None
    output: OutputType
    tools: Mapping[str, Mapping[str, Any]]
    """The options of each tool that is known beforehand, and under "*" those of the rest."""

    async def open_model(self) -> Model | None:
        """The run's `model=`. Connections stay open between jobs, and close with the event loop."""
        if self.model is not None:
            return await self.model.get()
        if self.own_model is not None:
            await self.own_model.get()
        return None


class Visit:
    def __init__(self, durable: Durable, ctx: LoopTurn[Any] | LoopCall[Any]) -> None:
        self.durable = durable
        self.ctx = ctx
        self.history = History(ctx.transcript, ctx.hidden, datetime.now(UTC))
        self.name = ctx.trial_of or durable.name
        """Whose replies are its own. A candidate takes the place of the agent that is tried."""
        self.progress = Progress(self.name, ctx.transcript, ctx.start)
        self.outermost = Outermost() if ctx.trial_of is None else OutermostInTrial()
        self.innermost = Innermost()
        self.run: AgentRun[Any, Any]
        self.used_before = RunUsage()
        """What the run had used when this job took it up."""
        self._deps: Any = None
        self._deps_before: object = None
        self._metadata_before: object = None

    async def make_deps(self) -> Any:
        function = self.durable.deps or _the_context
        with in_context(self.ctx):
            return await self.ctx.from_context(function, f"{self.durable.name}'s deps function")

    def is_passing(self, error: Exception) -> bool:
        """Whether the run goes on after this error, which its hooks must not take for its end."""
        return isinstance(error, Leave | NeedsApproval) or self.ctx.handles(error)

    @asynccontextmanager
    async def entered(self, earlier: list[ModelMessage]) -> AsyncIterator[None]:
        """Enter the run as it began, so that what it works out once comes out the same again.

        `earlier` is the history from before the run. A hook may recover from an error, except in
        a trial: no error ends a run there, and nor does the cancel that stops the turn.
        """
        durable, ctx, passing = self.durable, self.ctx, None
        self._deps = await self.make_deps()
        self._deps_before = deps.snapshot(self._deps)
        with in_context(ctx), self._begun_once():
            async with durable.agent.iter(
                self.prompt(),
                message_history=[each for each in earlier if each.run_id != ctx.run_id],
                run_id=ctx.run_id,
                conversation_id=ctx.conversation_id,
                deps=self._deps,
                model=await durable.open_model(),
                usage_limits=durable.usage_limits,
                instructions=ctx.request.instructions,
                toolsets=self._own_tools(),
                capabilities=[self.outermost, self.innermost],
                infer_name=False,
            ) as self.run:
                self._metadata_before = deps.snapshot(self.run.metadata)
                try:
                    yield
                except (Exception, asyncio.CancelledError) as error:
                    is_passing = isinstance(error, Exception) and self.is_passing(error)
                    if not is_passing and ctx.trial_of is None:
                        raise
                    passing = error
        if passing is not None:
            raise passing

    async def run_node(self, node: Node, around: AroundNode) -> Next:
        """Have `around` run a node, or do something else in its place."""
        self.outermost.around_node = around
        try:
            return await self.run.next(node)
        finally:
            self.outermost.around_node = None

    def before_this_run(self) -> list[ModelMessage]:
        return [each for each in self.history.messages if each.run_id != self.ctx.run_id]

    def prompt(self) -> str | list[UserContent]:
        """The user's message that the run answers."""
        asked = self.ctx.transcript[: self.ctx.start + 1]
        [part] = part_of(next(each for each in reversed(asked) if each.role == "user"))
        assert isinstance(part, UserPromptPart)
        return part.content if isinstance(part.content, str) else list(part.content)

    def restore(self, messages: list[ModelMessage], usage: RunUsage) -> None:
        """Put the run in the state in which its last turn left it."""
        state, graph = self.progress.state, self.run.ctx
        graph.state.message_history[:] = messages
        graph.state.usage.incr(usage)
        self.used_before = usage
        graph.state.run_step = self.progress.step
        graph.state.output_retries_used = state.output_retries
        graph.state.default_output_modes.update(state.output_modes)
        graph.state.last_max_tokens = state.max_tokens
        for names, stored in (
            (graph.deps.discovered_tool_names, state.found_tools),
            (graph.deps.loaded_capability_ids, state.loaded),
        ):  # The run's contexts share these sets.
            names.clear()
            names.update(stored)
        graph.deps.warn_near_request_limit &= state.may_warn
        if state.first_tools is not None:
            graph.deps.may_add_deferred_tools = state.may_add_tools
            graph.deps.established_tool_names = set(state.first_tools)
            graph.deps.offered_tool_names.update(state.first_tools, state.later_tools)
        # The manager carries its counts over when it is prepared for a step other than its own.
        counted = replace(self.outermost.ctx, run_step=-1, retries=copy(state.retries))
        graph.deps.tool_manager.ctx = counted
        graph.deps.tool_manager.availability_refused.update(state.excused)

    async def require_nothing_lost(self) -> None:
        """Raise if the agent's code has left something in memory for a later step."""
        if (lost := self._lost_of_the_run() or await self._lost_of_deps()) is not None:
            raise UserError(f"a durable agent cannot keep {lost}")

    def _lost_of_the_run(self) -> str | None:
        queue: Any = self.run.pending_messages  # It is declared as a list, but holds loads too.
        if queue.pop_capability_loads():
            return "what ctx.load_capability() or unload_capability() did: let the model load it"
        if work := self.run.ctx.deps.in_flight.live():
            return f"the work {work[0].name!r} in ctx.in_flight: await it, or enqueue a job"
        if deps.snapshot(self.run.metadata) != self._metadata_before:
            return "a change to ctx.metadata: write it to the database"
        before = self.outermost.variables
        for variable, value in self.innermost.variables.items():
            if variable not in before or before[variable] is not value:
                return f"the context variable {variable.name!r}, which before_run set: use deps"
        return None

    async def _lost_of_deps(self) -> str | None:
        if deps.snapshot(self._deps) == self._deps_before:
            return None
        fresh = await self.make_deps()
        for path in deps.lost_changes(self._deps_before, self._deps, fresh):
            return (
                f"a change to ctx.{path}, since each job makes its deps anew: write it to the "
                "database, or begin a cache's name with an underscore"
            )
        return None

    def _begun_once(self) -> AbstractContextManager[None]:
        """Keep `before_run` from being called again in the run's later jobs."""
        agent = self.durable.agent
        given = agent.effective_root_capability.capabilities
        begun = [AlreadyBegun(each) if _may_have_before_run(each) else each for each in given]
        if not self.progress.replies or not any(isinstance(c, AlreadyBegun) for c in begun):
            return nullcontext()
        return agent.override(capabilities=begun)

    def _own_tools(self) -> list[FunctionToolset[Any]]:
        """The tools that were added to our agent. It answers their calls itself."""
        tools = [
            Tool.from_schema(_never_called, spec.name, spec.description, spec.parameters)
            for spec in self.ctx.request.tools
        ]
        return [FunctionToolset(tools)] if tools else []


def failure_of(error: Exception) -> Failure:
    known = (reason for kind, reason in _REASONS if isinstance(error, kind))
    return Failure(next(known, "step"), f"{type(error).__name__}: {error}")


def _may_have_before_run(capability: AbstractCapability[Any]) -> bool:
    return "before_run" in refusals.hooks_in(capability) or any(
        isinstance(each, DynamicCapability) for each in refusals.capabilities_in(capability)
    )


async def _the_context(context: object) -> object:
    return context


async def _never_called(**arguments: object) -> None:
    raise UserError("a tool of the durable agent itself can be called only by the model")
