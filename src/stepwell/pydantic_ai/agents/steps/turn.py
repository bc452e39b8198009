"""The job of one model request. It also ends the run, once there is an output."""

from contextlib import suppress
from typing import Any

from pydantic_ai import CallToolsNode, ModelRequestNode, RunContext, UserError
from pydantic_ai.messages import ModelRequest
from pydantic_graph import End

from stepwell.agents import LoopTurn
from stepwell.errors import StepwellError
from stepwell.pydantic_ai.agents import refusals
from stepwell.pydantic_ai.agents.steps import opening
from stepwell.pydantic_ai.agents.steps.commit import Commit, answer_with
from stepwell.pydantic_ai.agents.steps.hooks import Leave, Next, Node, RunNode
from stepwell.pydantic_ai.agents.steps.metering import Asking
from stepwell.pydantic_ai.agents.steps.order import Calls, Results
from stepwell.pydantic_ai.agents.steps.plan import Plan, plan_calls
from stepwell.pydantic_ai.agents.steps.visit import Durable, Visit, failure_of

_MAY_CHANGE_AN_ANSWER = {
    *("after_model_request", "wrap_model_request", "after_run"),
    *(
        f"{when}_output_{stage}"
        for when in ("before", "after", "wrap")
        for stage in ("validate", "process")
    ),
}


class ToolCallFailed(StepwellError):
    """Stands for the exception of a call's job, which is stored with that call's step."""


class TurnStep(Visit):
    ctx: LoopTurn[Any]

    def __init__(self, durable: Durable, ctx: LoopTurn[Any]) -> None:
        super().__init__(durable, ctx)
        self._asking = Asking(ctx, durable.wrap_model)
        self.innermost.wrap_model = self._asking.around
        self._results = self._results_of_last_reply()

    def is_passing(self, error: Exception) -> bool:
        if (ours := self._asking.our_error(error)) is not None:
            return ours.retryable
        return super().is_passing(error)

    async def take(self) -> None:
        ctx, results = self.ctx, self._results
        if results is not None:  # A call's job that has ended the run has called the last hooks.
            failure = results.failure(is_whole=False)
            if failure is not None:
                ctx.fail(failure.reason, failure.detail, ToolCallFailed(failure.detail))
                return
            if results.final is not None and results.effects[results.final].ends:
                [stored] = results.effects[results.final].output
                ctx.finish(stored, answer_with(stored))
                return
        try:
            self._commit(await self._advance())
        except Exception as error:  # Another attempt would only pay for another response.
            if (ours := self._asking.our_error(error)) is not None:
                raise ours from ours.__cause__
            if ctx.handles(error):
                raise
            ctx.roll_back()
            reason, detail, _ = failure_of(error)
            ctx.fail(reason, detail, error)

    def _commit(self, next_step: Plan | Next | None) -> None:
        commit = Commit(self.ctx, self, self._results, self._asking.identity)
        if self.run.result is not None:
            commit.finish(self.run.result.output)
        elif isinstance(next_step, Plan):
            commit.call_tools(next_step)
        else:
            assert isinstance(next_step, ModelRequestNode)
            commit.ask_again(next_step.request)

    async def _advance(self) -> Plan | Next | None:
        """Run up to what another job must do, or to the end. A hook may end the run at an error."""
        earlier = await opening.earlier_history(self)
        node: Plan | Next | None = None
        async with self.entered(earlier):
            self._asking.is_checked = self._checks_answers()
            node = await opening.first_node(self, earlier, self._results)
            # A hook may ask for another request before any has been made.
            while isinstance(node, ModelRequestNode) and not self._asking.has_asked:
                node = await self.run.next(node)
                if isinstance(node, CallToolsNode):
                    node = await self._after_response(node)
            if isinstance(node, Plan | ModelRequestNode):
                await self.require_nothing_lost()
            else:
                while not isinstance(node, End):
                    node = await self.run.next(node)
        return node

    async def _after_response(self, node: CallToolsNode[Any, Any]) -> Plan | Next:
        response, graph = node.model_response, self.run.ctx
        if not response.tool_calls:
            return await self.run.next(node)
        tools, submission = graph.deps.tool_manager, graph.deps.run_submission
        is_submitted = submission is not None and submission.status == "accepted"
        kinds = {t.kind for c in response.tool_calls if (t := tools.get_tool_def(c.tool_name))}
        text_may_end = (
            graph.deps.end_strategy == "early" and response.text and kinds <= {"function"}
        )
        if (is_submitted or text_may_end) and (end := await self._end_before_calls(node)):
            return end
        if is_submitted:
            raise UserError(
                "a durable agent cannot keep an output that a hook gave to ctx.submit_output() "
                'while the calls of that response run: give the agent end_strategy="early"'
            )
        return await plan_calls(self.run, response)

    async def _end_before_calls(self, node: CallToolsNode[Any, Any]) -> Next | None:
        """With the strategy "early", an output that is there already spares the calls."""
        history = self.run.ctx.state.message_history
        messages = list(history)
        at_a_tool = ModelRequestNode[Any, Any](ModelRequest([]))

        async def until_a_tool(_: RunContext[Any], node: Node, handler: RunNode) -> Next:
            with suppress(Leave):
                if isinstance(result := await handler(node), End):
                    return result
            return at_a_tool

        self.outermost.leaves_at_tools = True
        result = await self.run_node(node, until_a_tool)
        self.outermost.leaves_at_tools = False
        if result is not at_a_tool:
            return result
        history[:] = messages
        return None

    def _results_of_last_reply(self) -> Results | None:
        if not self.progress.replies:
            return None
        reply, *results = self.ctx.transcript[self.progress.replies[-1] :]
        if not reply.tool_calls or len(results) != len(reply.tool_calls):
            return None
        return Results(Calls.of(reply, self.durable.agent.end_strategy), dict(enumerate(results)))

    def _checks_answers(self) -> bool:
        """Whether the model's text may not be the output, so that end users must not see it yet."""
        graph = self.run.ctx
        hooks = refusals.hooks_in(graph.deps.root_capability)
        is_changed = bool(graph.deps.output_validators or hooks & _MAY_CHANGE_AN_ANSWER)
        return is_changed or not self.durable.output.is_plain_text
