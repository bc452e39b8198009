"""A turn: one model call, committed with a job for each tool call that it makes."""

from dataclasses import replace
from typing import Any

from stepwell.agents.definition.output import Output
from stepwell.agents.errors import OverBudget, StepMisuse
from stepwell.agents.models import Message, ModelError, Reply
from stepwell.agents.models.model import OVERFLOW_CODE
from stepwell.agents.runs.call_order import Batches, marks_of_batches
from stepwell.agents.steps.batches import batches_of, start_calls
from stepwell.agents.steps.compact import compact_first
from stepwell.agents.steps.state import StepState
from stepwell.agents.visibility.end_users import CALLS, NOT_FOR_USERS, SHOWN_AS, CallView
from stepwell.agents.visibility.messages import CHECKED, MISFIT
from stepwell.agents.visibility.reasoning import SECTIONS, marks_of_sections
from stepwell.errors import InvalidInput
from stepwell.queue import json_text

OUTPUT = "output"
"""Marks an answer that waits for the answer step with the run's output, if that is not its text."""


async def take_turn(step: StepState, _: object = None) -> None:
    agent = step.agent
    if agent.recipients and (
        recipient := await agent.next_agent(step.messages(), step.run.context)
    ):
        step.hand_to(recipient)
    elif step.steered:
        step.give_way()
    elif agent.loop is not None:
        await agent.loop.take_turn(step)
    elif step.turns >= step.config.max_turns:
        step.fail("max_turns", f"the model had no answer after {step.turns} turns")
    elif (reply := await _ask(step)) is not None:
        try:
            _act_on(step, reply)
        except InvalidInput as error:  # The reply is too large to store, but it has been billed.
            step.fail("model", str(error), error)


def _act_on(step: StepState, reply: Reply) -> None:
    step.turns += 1
    marks = marks_of_reply(step, step.snapshot.request.instructions)
    if reply.tool_calls:
        marks = {**marks, CALLS: [view_of(step, call.name) for call in reply.tool_calls]}
        if step.snapshot.sequential:
            marks |= marks_of_batches(_batches(step, reply))
        if step.config.output:
            marks[SHOWN_AS] = ""
    elif reply.filtered:
        marks = {**marks, NOT_FOR_USERS: True}
    message = Message("assistant", reply.text, reply.tool_calls, native=reply.native, marks=marks)
    if reply.tool_calls:
        step.append(message)
        start_calls(step)
    elif reply.finish == "model_context_window_exceeded":
        _refuse_cut(step, message, "was cut because the model's context is full")
    elif reply.truncated:
        _refuse_cut(step, message, "was cut at the output limit: raise the model's max_tokens")
    elif reply.filtered:
        _refuse_cut(step, message, f"was stopped by the provider's filter ({reply.finish})")
    else:
        _answer(step, message)


def _batches(step: StepState, reply: Reply) -> Batches:
    calls = enumerate(reply.tool_calls)
    alone = {at for at, call in calls if step.agent.runs_alone(call.name, step.snapshot)}
    return batches_of(range(len(reply.tool_calls)), alone) if alone else ()


def marks_of_reply(step: StepState, instructions: str | None) -> dict[str, Any]:
    marks = step.reply_marks | marks_of_sections(instructions)
    return marks if step.answer_check() is None else {**marks, CHECKED: True}


def view_of(step: StepState, tool_name: str) -> CallView:
    if tool_name not in step.snapshot.tool_queues:
        return "nothing"
    if not step.agent.shows(tool_name, step.snapshot):
        return "name"
    # A hand-off's result is a receipt for the next turn.
    return "arguments" if tool_name in step.agent.recipients else "all"


async def _ask(step: StepState) -> Reply | None:
    """Call the model. Returns None if the run went to compaction or failed for its budget."""
    if compact_first(step):
        return None
    try:
        return await step.ask_model(step.view().messages, step.turn_request, is_turn=True)
    except OverBudget as error:
        step.fail(error.reason, str(error))
    except ModelError as error:
        if error.code == OVERFLOW_CODE and compact_first(step, overflowed=True):
            return None
        if not (marks := step.reply_marks):
            raise
        step.append(Message("note", "The provider refused an attachment.", marks=marks))
        step.fail("model", str(error), error, withhold=True)
    return None


def _refuse_cut(step: StepState, answer: Message, how: str) -> None:
    # Keep the partial answer, unless that would show readers an answer that was not checked.
    if answer.text and step.answer_check() is None:
        if step.config.output or SECTIONS in (answer.marks or ()):
            answer = replace(answer, marks={**(answer.marks or {}), NOT_FOR_USERS: True})
        step.append(replace(answer, native=None, partial=True))
    step.fail("model", f"the answer {how}")


def _answer(step: StepState, answer: Message) -> None:
    result = answer.text
    if output := step.config.output:
        try:
            result = output.from_answer(answer.text)
        except InvalidInput as error:
            _ask_again(step, answer, output, error)
            return
        except Exception as error:  # Another attempt would only pay for another answer.
            raised = f"a validator of the output type raised {error!r}"
            step.fail("output", str(error) if isinstance(error, StepMisuse) else raised, error)
            return
        marks = {**(answer.marks or {}), SHOWN_AS: output.for_end_users(result)}
        answer = replace(answer, marks=marks)
    give_answer(step, answer, result)


def give_answer(step: StepState, answer: Message, result: object) -> None:
    step.append(answer)
    if (check := step.answer_check()) is not None:
        step.go_to(check, withhold=True)
    else:
        step.complete_run(result)


def _ask_again(step: StepState, answer: Message, output: Output, problem: InvalidInput) -> None:
    this_run = step.messages()[step.run.first_position + 1 :]
    misfits = sum(MISFIT in (each.marks or ()) for each in this_run)
    if misfits >= step.config.output_retries:
        step.fail("output", f"none of {misfits + 1} answers fitted. The last: {problem}", problem)
        return
    # The note repeats the schema, for servers that ignore the schema in the request.
    schema = json_text.dumps(output.schema)
    advice = (
        f"That answer is not valid: {problem}\n"
        f"Answer again, with nothing but JSON that fits this schema: {schema}"
    )
    step.append(answer)
    step.append(Message("note", advice, marks={MISFIT: True}))
    step.go_to(step.agent.jobs.turn, withhold=True)
