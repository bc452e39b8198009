"""A turn: one model call, committed with a job for each tool call that it makes."""

from dataclasses import replace

from stepwell.agents.composition.hand_off import chosen_successor
from stepwell.agents.context_window.compaction import OVERFLOW, compact_first
from stepwell.agents.definition.output import Output
from stepwell.agents.errors import OverBudget, StepMisuse
from stepwell.agents.models import Message, ModelError, Reply
from stepwell.agents.models.http.failures import CUT_SHORT
from stepwell.agents.steps.state import Stage
from stepwell.errors import InvalidInput
from stepwell.queue import json_text


async def take_turn(stage: Stage, _: object = None) -> None:
    crew = stage.crew
    if crew.successors and (successor := chosen_successor(stage)):
        # What it remembers of this run is from before it last handed it on.
        successor.runs.drop(successor.runs.get(stage.state.id))
        stage.hand_to(successor)
    elif stage.steered and stage.state.is_child:
        stage.fail("cancelled", "the user sent a new message before it had an answer")
    elif stage.steered:
        stage.give_way()
    elif stage.turns >= crew.profile.max_turns:
        stage.fail("max_turns", f"the model had no answer after {stage.turns} turns")
    elif (reply := await _ask(stage)) is not None:
        _act_on(stage, reply)


def _act_on(stage: Stage, reply: Reply) -> None:
    crew = stage.crew
    stage.turns += 1
    marks = stage.model_caller.marks
    message = Message("assistant", reply.text, reply.tool_calls, native=reply.native, marks=marks)
    if reply.tool_calls:
        stage.append(message)
        stage.go_to_calls([crew.job_for(call.name, stage.setup) for call in reply.tool_calls])
    elif reply.truncated:
        _refuse_cut(stage, message, "was cut at the output limit: raise the model's max_tokens")
    elif reply.finish in CUT_SHORT:
        _refuse_cut(stage, message, f"was stopped by the provider's filter ({reply.finish})")
    else:
        _answer(stage, message)


async def _ask(stage: Stage) -> Reply | None:
    """None if the run has been sent elsewhere, or ended."""
    request = stage.setup.request
    if output := stage.crew.profile.output:
        # Not the run's first schema, since it is today's type that will judge the answer.
        request = replace(request, output_schema=output.schema)
    if compact_first(stage, request):
        return None
    try:
        return await stage.ask_model(stage.messages(), request, live=True)
    except OverBudget as error:
        stage.fail("budget", str(error))
    except ModelError as error:
        if not (error.code == OVERFLOW and compact_first(stage, request, overflowed=True)):
            raise
    return None


def _refuse_cut(stage: Stage, answer: Message, how: str) -> None:
    # The transcript keeps what there is, unless that would show it unchecked.
    if answer.text and stage.crew.answer_check(stage.setup) is None:
        stage.append(replace(answer, native=None, partial=True))
    stage.fail("model", f"the answer {how}")


def _answer(stage: Stage, answer: Message) -> None:
    result = answer.text
    if output := stage.crew.profile.output:
        try:
            result = output.from_answer(answer.text)
        except InvalidInput as error:
            _ask_again(stage, answer, output, str(error))
            return
        except Exception as error:  # Another attempt would only pay for another answer.
            raised = f"a validator of the output type raised {error!r}"
            stage.fail("output", str(error) if isinstance(error, StepMisuse) else raised)
            return
    stage.append(answer)
    if (check := stage.crew.answer_check(stage.setup)) is not None:
        stage.go_to(check, withhold=True)
    else:
        stage.finish(result)


def _ask_again(stage: Stage, answer: Message, output: Output, problem: str) -> None:
    this_run = stage.messages()[stage.state.first_position + 1 :]
    misfits = sum("misfit" in (each.marks or ()) for each in this_run)
    if misfits >= stage.crew.profile.output_retries:
        stage.fail("output", f"none of {misfits + 1} answers fitted. The last: {problem}")
        return
    # With the schema, for servers that ignore the one in the request.
    schema = json_text.dumps(output.schema)
    advice = (
        f"That answer is not valid: {problem}\n"
        f"Answer again, with nothing but JSON that fits this schema: {schema}"
    )
    stage.append(answer)
    stage.append(Message("note", advice, marks={"misfit": True}))
    stage.go_to(stage.crew.turn.new(), withhold=True)
