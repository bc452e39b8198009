"""The job of one model request. It also ends the run, once there is an output."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_ai import CallToolsNode, ModelRequestNode
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    SystemPromptPart,
)
from pydantic_ai.result import FinalResult
from pydantic_ai.usage import RunUsage
from pydantic_graph import End

from stepwell.agents import LoopTurn, Message
from stepwell.errors import InvalidInput, StepwellError
from stepwell.pydantic_ai.agents import refusals
from stepwell.pydantic_ai.agents.steps.hooks import Leave
from stepwell.pydantic_ai.agents.steps.metering import Asking, text_of
from stepwell.pydantic_ai.agents.steps.order import Calls, Results
from stepwell.pydantic_ai.agents.steps.plan import Plan, plan_calls
from stepwell.pydantic_ai.agents.steps.visit import Durable, Visit, failure_of
from stepwell.pydantic_ai.agents.storage import forms
from stepwell.pydantic_ai.agents.storage.forms import Json
from stepwell.pydantic_ai.agents.storage.history import History
from stepwell.pydantic_ai.agents.storage.progress import State
from stepwell.pydantic_ai.agents.storage.record import record_of
from stepwell.pydantic_ai.models.replies import reply_of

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
        self._used = self.progress.usage(len(ctx.transcript))
        self._messages: list[ModelMessage] = []
        self._next: Plan | ModelRequest | None = None

    def is_passing(self, error: Exception) -> bool:
        if (ours := self._asking.our_error(error)) is not None:
            return ours.retryable
        return super().is_passing(error)

    async def take(self) -> None:
        ctx, results = self.ctx, self._results
        if results is not None:
            if (failure := results.failure(is_whole=True)) is not None:
                ctx.fail(failure.reason, failure.detail, ToolCallFailed(failure.detail))
                return
            if results.final is not None and results.effects[results.final].ends:
                self._end_as_recovered(results, results.final)
                return
        try:
            await self._advance()
            self._commit()
        except Exception as error:  # Another attempt would only pay for another response.
            if (ours := self._asking.our_error(error)) is not None:
                raise ours from ours.__cause__
            if ctx.handles(error):
                raise
            ctx.roll_back()
            reason, detail, _ = failure_of(error)
            ctx.fail(reason, detail, error)

    def _commit(self) -> None:
        ctx = self.ctx
        if (result := self.run.result) is not None:
            self._finish(result.output, result.all_messages())
        elif isinstance(plan := self._next, Plan):
            reply = self._recorded(self._reply(), {"kinds": plan.calls.stored()})
            ctx.call_tools(reply, plan.batches, offered=plan.offered, hidden=plan.hidden)
        else:
            assert isinstance(self._next, ModelRequest)
            ctx.roll_back()
            ctx.ask_again(self._recorded(self._answer()), _note_of(self._next.parts))

    async def _advance(self) -> None:
        earlier = await self._earlier()
        async with self.entered(earlier, self._used + RunUsage()):
            run = self.run
            self._asking.is_checked = self._checks_answers()
            node: Any = await self._first_node(earlier)
            # A hook may ask for another request before any has been made.
            while isinstance(node, ModelRequestNode) and not self._asking.has_asked:
                node = await run.next(node)
                if isinstance(node, CallToolsNode):
                    self._messages = list(run.all_messages())
                    node = await self._after_response(node)
            if isinstance(node, Plan):
                self._next = node
            elif isinstance(node, ModelRequestNode):
                self._next, self._messages = node.request, list(run.all_messages())
            else:
                while not isinstance(node, End):
                    node = await run.next(node)
                return
            await self.require_nothing_lost()

    async def _after_response(self, node: CallToolsNode[Any, Any]) -> Any:
        response = node.model_response
        if not response.tool_calls:
            return await self.run.next(node)
        tools, graph = self.run.ctx.deps.tool_manager, self.run.ctx
        kinds = {t.kind for c in response.tool_calls if (t := tools.get_tool_def(c.tool_name))}
        may_end = graph.deps.end_strategy == "early" and response.text and kinds <= {"function"}
        if may_end and (end := await self._try_text_as_output(node)) is not None:
            return end
        return await plan_calls(self.run, response)

    async def _try_text_as_output(self, node: CallToolsNode[Any, Any]) -> End[Any] | None:
        """With the strategy "early", text that is a valid output ends the run before its calls."""

        async def until_a_tool(_: Any, node: Any, handler: Any) -> Any:
            with suppress(Leave):
                if isinstance(result := await handler(node), End):
                    return result
            return ModelRequestNode(ModelRequest([]))

        self.outermost.around_node, self.outermost.leaves_at_tools = until_a_tool, True
        result = await self.run.next(node)
        self.outermost.around_node, self.outermost.leaves_at_tools = None, False
        if isinstance(result, End):
            return result
        self.run.ctx.state.message_history[:] = self._messages
        return None

    async def _earlier(self) -> list[ModelMessage]:
        """The history from before the run. Pydantic AI adds system prompts only if it is empty."""
        history, progress = self.history, self.progress
        if progress.replies:
            return self.before_this_run()
        earlier = history.messages
        if parts := self._unsent(lambda at: at < self._asked_at()):
            earlier.append(ModelRequest(parts, timestamp=history.now))
        if earlier and progress.last_agent != self.durable.name:
            system = await self.durable.agent.system_prompt_parts(
                deps=await self.make_deps(),
                model=await self.durable.open_model(),
                prompt=self.prompt(),
            )
            earlier = _with_system_prompts(earlier, system)
        return earlier

    async def _first_node(self, earlier: list[ModelMessage]) -> Any:
        run, results = self.run, self._results
        if not self.progress.replies:
            asked_at = self._asked_at()
            if asked_at < len(self.ctx.transcript):
                node = await run.next(run.next_node)  # type: ignore[arg-type]
                assert isinstance(node, ModelRequestNode)
                node.request.parts = [*node.request.parts, *self._unsent(lambda at: at > asked_at)]
                return node
            # The run resumes another or was handed over, and so brings no message of the user's.
            *messages, request = earlier
            assert isinstance(request, ModelRequest)
            self.restore(messages)
            return ModelRequestNode(ModelRequest(request.parts))

        self.restore(self.history.messages)
        if results is None:
            return ModelRequestNode(ModelRequest(self._unsent(lambda at: True)))
        manager = run.ctx.deps.tool_manager
        for effects in results.effects.values():
            manager.failed_tools.update(effects.failed)
            manager.succeeded_tools.update(effects.succeeded)
            manager.availability_refused.update(effects.excused)
            run.ctx.state.output_retries_used += effects.output_retries
        request = ModelRequest(results.parts())
        if results.final is None:
            return ModelRequestNode(request)
        return await self._end_with(results, results.final, request)

    async def _end_with(self, results: Results, final: int, request: ModelRequest) -> Any:
        """End the run as the node that ran the calls would have, so that `after_run` is called."""
        call = self.ctx.transcript[self.progress.replies[-1]].tool_calls[final]
        output = self.ctx.output_from_json(results.effects[final].output[0])
        request = replace(request, run_id=self.ctx.run_id, conversation_id=self.ctx.conversation_id)
        self.run.ctx.state.message_history.append(request)

        async def end(*_: Any) -> Any:
            return End(FinalResult(output, call.name, call.id))

        self.outermost.around_node = end
        return await self.run.next(ModelRequestNode(request))

    def _end_as_recovered(self, results: Results, final: int) -> None:
        """The call's job has run the agent's last hooks already."""
        [stored] = results.effects[final].output
        self.ctx.finish(stored, Message.assistant(_as_text(stored)))

    def _finish(self, output: object, messages: list[ModelMessage]) -> None:
        self._messages = messages
        reply = self._answer()
        try:
            stored = self.durable.output.store(self.ctx, output, self._given(reply.text))
        except InvalidInput as error:
            self.ctx.fail("output", str(error), error)
            return
        answer = reply if stored == reply.text else Message.assistant(_as_text(stored))
        self.ctx.finish(stored, self._recorded(answer))

    def _given(self, text: str) -> object:
        if (results := self._results) is not None and results.final is not None:
            return results.effects[results.final].output[0]
        with suppress(ValueError):
            return json.loads(text)
        return None

    def _reply(self) -> Message:
        last = self._messages[-1]
        if not isinstance(last, ModelResponse):
            return Message.assistant("")
        return reply_of(last, self._asking.identity).message

    def _answer(self) -> Message:
        """Calls that will get no results have no place in a transcript. The record keeps them."""
        reply = self._reply()
        return Message.assistant(reply.text) if reply.tool_calls else reply

    def _recorded(self, reply: Message, more: Json | None = None) -> Message:
        ctx, graph = self.ctx, self.run.ctx
        record = record_of(
            History(ctx.transcript, ctx.hidden, self.history.now), self._messages, reply
        )
        tools, first = graph.deps.tool_manager.ctx, graph.deps.established_tool_names
        effects = () if self._results is None else self._results.effects.values()
        state = State(
            self.durable.name,
            dict(tools.retries) if tools else {},
            sorted({*self.progress.state.excused, *(n for each in effects for n in each.excused)}),
            graph.state.output_retries_used,
            graph.state.run_step - len(self.progress.replies) - 1,
            None if first is None else sorted(first),
            sorted(graph.deps.offered_tool_names.difference(first or ())),
            dict(graph.state.default_output_modes),
            graph.state.last_max_tokens,
        )
        record = self.progress.record(record, state, self.run.usage - self._used)
        record |= {key: value for key, value in (more or {}).items() if value}
        return replace(reply, marks=forms.as_marks(record))

    def _results_of_last_reply(self) -> Results | None:
        if not self.progress.replies:
            return None
        reply, *results = self.ctx.transcript[self.progress.replies[-1] :]
        if not reply.tool_calls or len(results) != len(reply.tool_calls):
            return None
        return Results(Calls.of(reply, self.durable.agent.end_strategy), dict(enumerate(results)))

    def _asked_at(self) -> int:
        """The position of the user's message if no model has had it, and otherwise of the end."""
        transcript = self.ctx.transcript
        unsent = (at for at, _ in self.history.unsent if at <= self.ctx.start)
        return max((at for at in unsent if transcript[at].role == "user"), default=len(transcript))

    def _unsent(self, wanted: Any) -> list[ModelRequestPart]:
        return [self.history.parts[key] for key in self.history.unsent if wanted(key[0])]

    def _checks_answers(self) -> bool:
        """Whether the model's text may not be the output, so that end users must not see it yet."""
        graph = self.run.ctx
        hooks = refusals.hooks_in(graph.deps.root_capability)
        is_changed = bool(graph.deps.output_validators or hooks & _MAY_CHANGE_AN_ANSWER)
        return is_changed or not self.durable.output.is_plain_text


def _with_system_prompts(
    messages: Sequence[ModelMessage], system: Sequence[SystemPromptPart]
) -> list[ModelMessage]:
    """Put these in the place of any other agent's."""
    first, *rest = messages
    if not isinstance(first, ModelRequest):
        return [ModelRequest(list(system)), *messages] if system else list(messages)
    others = [part for part in first.parts if not isinstance(part, SystemPromptPart)]
    return [replace(first, parts=[*system, *others]), *rest]


def _note_of(parts: Sequence[ModelRequestPart]) -> Message:
    data = {"more": [forms.dump_part(part) for part in parts]}
    return Message("note", "\n\n".join(map(text_of, parts)), marks=forms.as_marks(data))


def _as_text(stored: Any) -> str:
    return stored if isinstance(stored, str) else json.dumps(stored, ensure_ascii=False)
