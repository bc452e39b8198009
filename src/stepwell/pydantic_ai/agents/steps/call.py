"""The job of one tool call, which gives Pydantic AI a response with that call alone."""

from dataclasses import replace
from typing import Any, Literal

from pydantic_ai import (
    CallToolsNode,
    DeferredToolRequests,
    ModelRequestNode,
    RunContext,
    ToolApproved,
    ToolDenied,
    UserError,
)
from pydantic_ai.exceptions import AgentRunError, OutputRetriesExceeded
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ToolReturnPart,
)
from pydantic_ai.usage import RunUsage
from pydantic_core import PydanticSerializationError, to_jsonable_python
from pydantic_graph import End

from stepwell import Cancel, Snooze, StepwellError
from stepwell.agents import LoopCall, NeedsApproval, ToolResult
from stepwell.pydantic_ai.agents import refusals
from stepwell.pydantic_ai.agents.steps.hooks import Leave, Next, Node, RunNode
from stepwell.pydantic_ai.agents.steps.order import OUTPUT_FAILED, OUTPUT_INVALID, Calls, Results
from stepwell.pydantic_ai.agents.steps.step_context import select_model, watch_contexts
from stepwell.pydantic_ai.agents.steps.visit import Durable, Visit, failure_of
from stepwell.pydantic_ai.agents.storage.enqueued import changes_to_queue, dump_queue, restore_queue
from stepwell.pydantic_ai.agents.storage.progress import usage_of_turn
from stepwell.pydantic_ai.agents.storage.results import Effects, result_of

_UNSURE = "It may or may not have taken effect."


class _ToolIsElsewhere(Leave):
    pass


class _PutOff(Leave):
    def __init__(self, details: object) -> None:
        super().__init__()
        self.details = details


class CallStep(Visit):
    ctx: LoopCall[Any]

    def __init__(self, durable: Durable, ctx: LoopCall[Any]) -> None:
        super().__init__(durable, ctx)
        self._reply = ctx.transcript[-1]
        self._calls = Calls.of(self._reply, durable.agent.end_strategy)
        self._siblings = Results(self._calls, ctx.results)
        *self._sent, response = self.history.messages
        assert isinstance(response, ModelResponse)
        self._response, self._call = response, response.tool_calls[ctx.index]
        self._is_decided = ctx.approved or ctx.refusal is not None
        self._has_handler = refusals.handles_deferred_calls(durable.agent.effective_root_capability)
        self._effects = Effects(deferred=self._is_decided or ctx.was_left)
        self._parts: list[ModelRequestPart] = []
        self._contexts: list[RunContext[Any]] = []
        self._cause: Exception | None = None
        self.outermost.on_deferral = self._put_off
        self.innermost.on_deferral = self._ask_a_person

    def is_passing(self, error: Exception) -> bool:
        """A tool's own exception ends a plain run. It is retried only if `max_attempts` says so."""
        tools = self.durable.tools
        attempts = tools.get(self._call.tool_name, tools["*"]).get("max_attempts", 1)
        is_tools_own = not isinstance(error, AgentRunError | UserError | StepwellError)
        return super().is_passing(error) or (is_tools_own and self.ctx.attempt < attempts)

    async def answer(self) -> ToolResult | Snooze | Cancel | None:
        ctx = self.ctx
        if (skipped := self._siblings.skip(ctx.index, was_put_off=ctx.was_left)) is not None:
            return result_of([self._returned(skipped, "skipped")], self._effects)
        if ctx.was_left and not (self._is_decided or self._has_handler):
            raise NeedsApproval(ctx.left_with)
        try:
            return await self._result()
        except _ToolIsElsewhere:
            return await ctx.wait_for_deploy()
        except _PutOff as put_off:
            return None if put_off.details is None else await ctx.leave(put_off.details)
        except Exception as error:
            if self.is_passing(error):
                raise
            ctx.roll_back()
            told = f"Error: the tool failed ({type(error).__name__}). {_UNSURE}"
            failed = Effects(failure=failure_of(error))
            return result_of([self._returned(told, "failed")], failed, error)

    async def _result(self) -> ToolResult | Snooze | Cancel:
        ctx, has_run = self.ctx, False
        async with self.entered(self.before_this_run()):
            self.restore(self._sent, self.progress.usage(len(ctx.transcript) - 1))
            await select_model(self.run)
            self._contexts = watch_contexts(self.run)
            node = CallToolsNode[Any, Any](self._alone(), tool_call_results=self._decision())
            await self.run_node(node, self._run_call)
            await self.require_nothing_lost()
            has_run = True
        if not has_run:  # The agent's `on_run_error` has given an output in place of the error.
            assert self.run.result is not None
            output = self.durable.output.store(ctx, self.run.result.output, None)
            self._parts = [self._returned(f"Error: the tool failed. {_UNSURE}", "failed")]
            self._effects = Effects(output=[output], ends=True)

        returned = self._parts[0]
        assert isinstance(returned, ToolReturnPart)
        if isinstance(returned.content, Snooze | Cancel):
            return returned.content
        if returned.outcome != "success" or self._cause is not None:
            ctx.roll_back()
        try:
            to_jsonable_python(returned.metadata, bytes_mode="base64")
        except PydanticSerializationError as error:  # The call has its result all the same.
            problem = f"the metadata that {returned.tool_name} returned, since it is not JSON"
            self._effects.failure = failure_of(UserError(f"a durable agent cannot keep {problem}"))
            self._cause, returned.metadata = error, None
        return result_of(self._parts, self._effects, self._cause)

    async def _run_call(self, ctx: RunContext[Any], node: Node, handler: RunNode) -> Next:
        graph, effects = self.run.ctx, self._effects
        ctx = replace(self._contexts[-1], validation_context=ctx.validation_context)
        await self._prepare_tools(ctx)
        self.run.pending_messages.clear()  # The turn has kept what preparing the tools enqueues.
        siblings = self._siblings.effects.values()
        restore_queue(self.run, self.progress.state.enqueued, (each.enqueued for each in siblings))
        queue = dump_queue(self.run)
        ctx.messages.append(self._response)
        ctx.usage.incr(usage_of_turn(self._reply))
        for sibling in siblings:
            ctx.usage.incr(sibling.usage)
        messages, used = list(ctx.messages), ctx.usage + RunUsage()
        retries_used, manager = graph.state.output_retries_used, graph.deps.tool_manager
        earlier = self._response.tool_calls[: self.ctx.index]
        excused = manager.availability_refused | {call.tool_name for call in earlier}
        manager.availability_refused.update(excused)
        if self.ctx.refusal is not None:  # A call that will not run does not count.
            graph.deps.usage_limits = replace(graph.deps.usage_limits, tool_calls_limit=None)

        try:
            result = await handler(node)
        except OutputRetriesExceeded as error:
            if self._calls.strategy != "exhaustive" or len(self._calls.kinds) == 1:
                raise
            told = OUTPUT_INVALID if error.last_cause == "validation_error" else OUTPUT_FAILED
            self._parts, self._cause = [self._returned(told, "success")], error
            arguments = [error.message, error.tool_name, error.max_retries, error.last_cause]
            effects.failure = failure_of(error)._replace(unless_output=arguments)
        else:
            self._take(result, messages)
        effects.excused = list(manager.availability_refused - excused)
        effects.failed = list(manager.failed_tools)
        effects.succeeded = list(manager.succeeded_tools)
        effects.output_retries = graph.state.output_retries_used - retries_used
        effects.enqueued = changes_to_queue(self.run, queue)
        effects.usage = ctx.usage - used
        # Even after an output the run is not over, since the other calls have a say.
        return ModelRequestNode(ModelRequest([]))

    async def _prepare_tools(self, ctx: RunContext[Any]) -> None:
        """As they were prepared for the request: before there was a response."""
        graph, name = self.run.ctx, self._call.tool_name
        manager = graph.deps.tool_manager
        retry, most = graph.state.output_retries_used, manager.default_max_retries
        manager = await manager.for_run_step(replace(ctx, retry=retry, max_retries=most))
        graph.deps.tool_manager = manager
        assert manager.tools is not None
        if not self.ctx.is_offered:
            manager.tools.pop(name, None)
        elif name not in manager.tools and name not in self.durable.tools:
            raise _ToolIsElsewhere

    def _take(self, result: Next, messages: list[ModelMessage]) -> None:
        history = self.run.ctx.state.message_history
        if isinstance(result, End):
            request = history.pop()
            given = self.ctx.tool_call.arguments
            self._effects.output = [self.durable.output.store(self.ctx, result.data.output, given)]
        else:
            assert isinstance(result, ModelRequestNode)
            request = result.request
        assert isinstance(request, ModelRequest)
        self._parts = list(request.parts)
        if history != messages:
            raise UserError(
                "a durable agent cannot keep a tool's change to ctx.messages: "
                "use a history processor"
            )

    def _alone(self) -> ModelResponse:
        # A response that names its provider would have to be the very one in the history.
        return replace(self._response, parts=[self._call], provider_name=None)

    def _decision(self) -> dict[str, Any] | None:
        ctx = self.ctx
        if ctx.refusal is not None:
            told = ctx.refusal if ctx.denial is None else ctx.denial
            return {self._call.tool_call_id: ToolDenied(told) if told else ToolDenied()}
        if ctx.approved:
            is_edited = ctx.tool_call != self._reply.tool_calls[ctx.index]
            edited = dict(ctx.tool_call.arguments) if is_edited else None
            return {self._call.tool_call_id: ToolApproved(override_args=edited)}
        return None

    def _put_off(self, requests: DeferredToolRequests) -> None:
        self._effects.deferred = True
        if self.ctx.may_be_left and (requests.approvals or self._has_handler):
            # With a handler the tool runs again. Without one, the later job only asks.
            raise _PutOff(None if self._has_handler else self._asking(requests).details)

    def _ask_a_person(self, requests: DeferredToolRequests) -> None:
        if not requests.calls:
            raise self._asking(requests)
        raise UserError(
            f"a durable agent cannot have CallDeferred, which {self._call.tool_name} raised: to "
            "wait for an outside answer, return what current_context().signal() gives"
        )

    def _asking(self, requests: DeferredToolRequests) -> NeedsApproval:
        return NeedsApproval(requests.metadata.get(self._call.tool_call_id) or None)

    def _returned(
        self, content: str, outcome: Literal["success", "failed", "skipped"]
    ) -> ToolReturnPart:
        call = self._call
        return ToolReturnPart(
            call.tool_name,
            content,
            call.tool_call_id,
            tool_kind=call.tool_kind if self.ctx.index in self._calls.outputs else None,
            ui_visibility=call.ui_visibility,
            outcome=outcome,
        )
