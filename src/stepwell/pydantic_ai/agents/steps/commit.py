"""How a turn is committed: as a reply of ours, with the record from which the next job goes on."""

import json
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import ModelRequest, ModelResponse

from stepwell.agents import Identity, LoopTurn, Message
from stepwell.errors import InvalidInput
from stepwell.pydantic_ai.agents.steps.metering import text_of
from stepwell.pydantic_ai.agents.steps.order import Results
from stepwell.pydantic_ai.agents.steps.plan import Plan
from stepwell.pydantic_ai.agents.steps.visit import Visit
from stepwell.pydantic_ai.agents.storage import forms
from stepwell.pydantic_ai.agents.storage.enqueued import dump_queue
from stepwell.pydantic_ai.agents.storage.history import History
from stepwell.pydantic_ai.agents.storage.progress import State
from stepwell.pydantic_ai.agents.storage.record import record_of
from stepwell.pydantic_ai.models.replies import reply_of


class Commit:
    """Each public method is one way to end the turn. `results` are those that it began with."""

    def __init__(
        self, turn: LoopTurn[Any], visit: Visit, results: Results | None, identity: Identity
    ) -> None:
        self._turn = turn
        self._visit = visit
        self._results = results
        self._messages = visit.run.all_messages()
        last = self._messages[-1] if self._messages else None
        # A hook may end the run before the turn has added anything to the history.
        if isinstance(last, ModelResponse) and not any(last is m for m in visit.history.messages):
            self._reply = reply_of(last, identity).message
        else:
            self._reply = Message.assistant("")

    def call_tools(self, plan: Plan) -> None:
        reply = self._recorded(self._reply, kinds=plan.calls.stored())
        self._turn.call_tools(reply, plan.batches, offered=plan.offered, hidden=plan.hidden)

    def ask_again(self, request: ModelRequest) -> None:
        data = {"more": [forms.dump_part(part) for part in request.parts]}
        text = "\n\n".join(map(text_of, request.parts))
        self._turn.roll_back()
        self._turn.ask_again(
            self._recorded(self._answer()), Message("note", text, marks=forms.as_marks(data))
        )

    def finish(self, output: object) -> None:
        answer, results = self._answer(), self._results
        given: object = answer.text
        if not given and results is not None and results.final is not None:
            [given] = results.effects[results.final].output
        try:
            stored = self._visit.durable.output.store(self._turn, output, given)
        except InvalidInput as error:
            self._turn.fail("output", str(error), error)
            return
        if self._reply.tool_calls:  # A hook has recovered from an error before the calls could run.
            *earlier, response = self._messages
            assert isinstance(response, ModelResponse)
            self._messages = [*earlier, replace(response, state="interrupted")]
        if stored != answer.text:
            answer = answer_with(stored)
        self._turn.finish(stored, self._recorded(answer))

    def _answer(self) -> Message:
        """Calls that will get no results have no place in a transcript. The record keeps them."""
        return Message.assistant(self._reply.text) if self._reply.tool_calls else self._reply

    def _recorded(self, reply: Message, kinds: dict[str, str] | None = None) -> Message:
        turn, visit = self._turn, self._visit
        before = History(turn.transcript, turn.hidden, visit.history.now)
        added = visit.run.usage - visit.used_before
        record = record_of(before, self._messages, reply)
        record = visit.progress.record(record, self._state(), added)
        return replace(reply, marks=forms.as_marks(record | ({"kinds": kinds} if kinds else {})))

    def _state(self) -> State:
        visit, graph = self._visit, self._visit.run.ctx
        tools, first = graph.deps.tool_manager.ctx, graph.deps.established_tool_names
        effects = () if self._results is None else self._results.effects.values()
        excused = {name for each in effects for name in each.excused}
        return State(
            agent=visit.durable.name,
            retries=dict(tools.retries) if tools else {},
            excused=sorted(excused.union(visit.progress.state.excused)),
            output_retries=graph.state.output_retries_used,
            extra_steps=graph.state.run_step - len(visit.progress.replies) - 1,
            first_tools=None if first is None else sorted(first),
            later_tools=sorted(graph.deps.offered_tool_names.difference(first or ())),
            found_tools=sorted(graph.deps.discovered_tool_names),
            loaded=sorted(graph.deps.loaded_capability_ids),
            may_add_tools=bool(graph.deps.may_add_deferred_tools),
            output_modes=dict(graph.state.default_output_modes),
            max_tokens=graph.state.last_max_tokens,
            may_warn=graph.deps.warn_near_request_limit,
            enqueued=dump_queue(visit.run),
        )


def answer_with(stored: object) -> Message:
    """The answer that stands for an output which is not the model's text."""
    is_text = isinstance(stored, str)
    return Message.assistant(str(stored) if is_text else json.dumps(stored, ensure_ascii=False))
