"""A turn that a custom loop takes."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

from stepwell.agents.budgets.held_back import HeldBack
from stepwell.agents.definition.loop_parts import UNKNOWN_CALLS
from stepwell.agents.endings import Reason
from stepwell.agents.errors import OverBudget, StepMisuse
from stepwell.agents.models import Message, Model, Reply, Request
from stepwell.agents.runs.call_order import marks_of_batches
from stepwell.agents.runs.prompt_snapshot import with_specs
from stepwell.agents.steps.batches import batches_of, start_calls
from stepwell.agents.steps.context import C, require_question
from stepwell.agents.steps.loop.context import LoopContext
from stepwell.agents.steps.state import StepState
from stepwell.agents.steps.turn import OUTPUT, give_answer, marks_of_reply, view_of
from stepwell.agents.visibility.end_users import CALLS, SHOWN_AS, CallView
from stepwell.agents.visibility.messages import MISFIT, SENT
from stepwell.errors import InvalidInput


class _OutOfTurns(OverBudget):
    reason = "max_turns"


class _OutOfSteps(OverBudget):
    reason = "max_steps"


class LoopTurn(LoopContext[C]):
    """The `Context` of a loop's turn.

    A turn counts toward `max_turns` if it has called `ask`, and otherwise toward `max_steps`.
    """

    def __init__(self, step: StepState) -> None:
        super().__init__(step)
        self._asked: Request | None = None
        self._replies = 0
        self._is_checked = False
        self._marks: dict[str, Any] | None = None
        """Those of the last `ask`'s reply. A later `complete` replaces the step's own."""
        self._has_ended = False
        self._kept: int | None = None
        """How many messages the turn had appended before its reply."""
        self._held_back: HeldBack | None = None

    async def ask(
        self,
        messages: Sequence[Message],
        request: Request | None = None,
        *,
        model: Model | None = None,
        checked: bool = False,
    ) -> Reply:
        """Ask `model`, or else the agent's, within the run's budget and its tenant's cap.

        The request is by default the agent's own. The text streams to readers, unless it is
        `checked`: the loop may yet change or reject it. If the turn's last call has to wait for a
        rate, the job waits and starts again, whatever the loop makes of that error.
        """
        step = self._step
        require_question("ask", messages, request)
        self._require_open("ask")
        if step.turns >= step.config.max_turns:
            raise _OutOfTurns(f"the model had no answer after {step.turns} turns")
        if self._replies >= step.config.max_turns:
            raise _OutOfTurns(f"one turn had no answer after {self._replies} replies")
        request = self.request if request is None else request
        self._asked, self._is_checked = request, checked
        if step.run.snapshot is None:  # An approver's changes are checked against these schemas.
            step.use_snapshot(with_specs(step.snapshot, request.tools))
        self._held_back = None
        try:
            reply = await step.ask_model(
                messages, request, model=model, is_turn=True, streams=not checked
            )
        except HeldBack as held:
            self._held_back = held
            raise
        self._replies += 1
        self._marks = marks_of_reply(step, request.instructions)
        return reply

    def append(self, message: Message) -> None:
        """Add a message to the transcript, before the turn's reply."""
        self._require_open("append")
        super().append(message)

    def call_tools(
        self,
        reply: Message,
        batches: Sequence[Sequence[int]] = (),
        *,
        offered: Collection[str] | None = None,
        hidden: Collection[str] = (),
    ) -> None:
        """Keep the reply, and run a job for each of its calls. The next turn follows the last.

        Args:
            batches: The indexes of the calls that run together, in order. By default all do. A
                call of one of the agent's own sequential tools runs alone in any case.
            offered: The names of the tools that the model had; by default those of the last `ask`.
            hidden: Those of them whose calls end users are not shown at all.
        """
        if not (isinstance(reply, Message) and reply.role == "assistant" and reply.tool_calls):
            raise StepMisuse("call_tools takes a message with tool calls, such as reply.message")
        step, calls = self._step, reply.tool_calls
        _require_batches(batches, len(calls))
        if offered is None:
            if self._asked is None:
                raise StepMisuse("call_tools needs offered= in a turn that has not called ask")
            offered = {spec.name for spec in self._asked.tools}
        marks: dict[str, Any] = {CALLS: [self._view_of(c.name, offered, hidden) for c in calls]}
        if unknown := [at for at, call in enumerate(calls) if call.name not in offered]:
            marks[UNKNOWN_CALLS] = unknown
        alone = {at for at, c in enumerate(calls) if step.agent.runs_alone(c.name, step.snapshot)}
        batches = [
            part for each in batches or [range(len(calls))] for part in batches_of(each, alone)
        ]
        if step.config.output or self._is_checked:
            marks[SHOWN_AS] = ""
        step.append(self._as_reply(reply, marks | marks_of_batches(batches)))
        start_calls(step)

    def ask_again(self, answer: Message, note: Message) -> None:
        """Keep an answer that the loop rejects, unseen by readers, and a note that says why."""
        if not isinstance(note, Message) or note.role != "note":
            raise StepMisuse("ask_again takes a note second, such as Message.note(text)")
        step = self._step
        step.append(self._as_reply(_without_calls(answer), {MISFIT: True}))
        step.append(replace(note, marks={"loop": None, **(note.marks or {}), MISFIT: True}))
        step.go_to(step.agent.jobs.turn, withhold=True)

    def finish(self, output: Any, answer: Message) -> None:
        """End the run, unless its answer step objects. Readers are shown `answer`.

        `output` is text, or for an agent with an output type the result of `output_to_json`.
        """
        step, marks, answer = self._step, {}, _without_calls(answer)
        try:
            step.config.read_output(output)
        except InvalidInput as error:
            raise StepMisuse(f"finish takes the result of output_to_json, but {error}") from None
        if (typed := step.config.output) and output != answer.text:
            marks[SHOWN_AS] = typed.for_end_users(output)
        if step.answer_check() is not None and output != answer.text:
            marks[OUTPUT] = output
        give_answer(step, self._as_reply(answer, marks), output)

    def fail(self, reason: Reason, detail: str, error: Exception | None = None) -> None:
        """End the run as failed. If `detail` quotes an `error`, readers are not shown it."""
        if reason not in get_args(Reason):
            raise StepMisuse(f"a run fails for one of {get_args(Reason)}, not for {reason!r}")
        self._has_ended = True
        if self._kept is not None:  # Its calls would get no results, and its text no check.
            self._step.take_back(self._kept)
        self._step.fail(reason, detail, error)

    def _require_open(self, method: str) -> None:
        """The transition is made when the turn ends, so it would lack what came later."""
        if self._has_ended:
            raise StepMisuse(f"a loop cannot {method} once it has ended its turn")

    def _as_reply(self, reply: Message, marks: Mapping[str, Any]) -> Message:
        if self._has_ended:
            raise StepMisuse("a loop ends each turn once")
        step, self._has_ended = self._step, True
        self._kept = len(step.appended)
        if self._asked is not None:
            step.turns += 1
        elif step.steps < step.config.max_steps:
            step.steps += 1
        else:
            raise _OutOfSteps(f"the run had no answer after {step.steps} steps")
        if (ours := self._marks) is None:
            ours = marks_of_reply(step, (self._asked or step.snapshot.request).instructions)
        elif self._kept:
            ours[SENT]["appended"] = self._kept
        return replace(reply, marks={**(reply.marks or {}), **ours, **marks})

    def _view_of(self, name: str, offered: Collection[str], hidden: Collection[str]) -> CallView:
        step = self._step
        if name not in offered or name in hidden:
            return "nothing"
        if not self._loop.answers(name, step.snapshot.tool_queues):
            return view_of(step, name)
        return "all" if self._loop.tool(name).show else "name"


async def take_loops_turn(
    body: Callable[[LoopTurn[Any]], Awaitable[None]], step: StepState
) -> None:
    turn = LoopTurn[Any](step)
    try:
        try:
            await body(turn)
        except Exception:
            if turn._held_back is None:
                raise
        if turn._held_back is not None:
            raise turn._held_back
    except OverBudget as error:
        turn.roll_back()
        turn.fail(error.reason, str(error))
    except InvalidInput as error:  # The reply cannot be stored, but it has been billed.
        if turn._asked is None:
            raise
        turn.roll_back()
        turn.fail("model", str(error), error)
    else:
        if not turn._has_ended:
            raise StepMisuse("a loop ends each turn with call_tools, ask_again, finish or fail")


def _require_batches(batches: Sequence[Sequence[int]], calls: int) -> None:
    are_lists = all(isinstance(batch, Sequence) and batch for batch in batches)
    if not are_lists or any(len(set(batch)) < len(batch) for batch in batches):
        raise StepMisuse(f"each batch is a list of different indexes, unlike in {batches!r}")
    if batches and {index for batch in batches for index in batch} != set(range(calls)):
        raise StepMisuse(f"the batches must list the calls 0 to {calls - 1}, unlike {batches!r}")


def _without_calls(answer: Message) -> Message:
    if not isinstance(answer, Message) or answer.role != "assistant" or answer.tool_calls:
        raise StepMisuse("an answer is an assistant message with no calls, such as reply.message")
    return answer
