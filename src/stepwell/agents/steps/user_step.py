"""A step that the user wrote: a worker that takes a `Context` and says where the run goes next."""

import functools
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from stepwell.agents.endings import Fail, Finish
from stepwell.agents.errors import StepMisuse
from stepwell.agents.models import Message, Reply
from stepwell.agents.steps.alone import Performed
from stepwell.agents.steps.context import Context
from stepwell.agents.steps.fan_out import fan_out
from stepwell.agents.steps.state import StepState
from stepwell.agents.steps.turn import OUTPUT, take_turn
from stepwell.agents.visibility.end_users import SHOWN_AS
from stepwell.agents.visibility.reasoning import marks_of_sections
from stepwell.errors import InvalidInput
from stepwell.queue import json_text
from stepwell.queue.jobs.arguments import Arguments
from stepwell.queue.jobs.new_job import NewJob
from stepwell.queue.jobs.returns import Next, Snooze
from stepwell.runtime.concurrency.user_function import UserFunction
from stepwell.runtime.worker import Worker, require_first_parameter

C = TypeVar("C")
P = ParamSpec("P")
StepResult = Next | Snooze | Finish | Fail
"""What a step returns: the next step, a wait, or the end of the run."""
StepFunction = Callable[Concatenate[Context[C], P], StepResult | Awaitable[StepResult]]
"""A step's function, sync or async. It takes a `Context` first, and returns a `StepResult`."""


class Step(Generic[P]):
    """A step, as `@agent.step` returns it. Calling the step calls its function directly."""

    def __init__(
        self, function: StepFunction[Any, P], arguments: Arguments, worker: Worker[..., Any]
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._arguments = arguments
        self._worker = worker

    def new(self, /, *args: P.args, **kwargs: P.kwargs) -> NewJob:
        """Return a job for this step with these arguments, for another step to return in `Next`."""
        return self._worker.new_encoded(self._arguments.encode(args, kwargs))

    def __call__(
        self, ctx: Context[Any], /, *args: P.args, **kwargs: P.kwargs
    ) -> StepResult | Awaitable[StepResult]:
        return self._function(ctx, *args, **kwargs)


class UserStep:
    """The body of a step that the user wrote: it calls the function, and acts on the result."""

    def __init__(self, function: StepFunction[Any, ...]) -> None:
        require_first_parameter(function, "step", "ctx: Context")
        self.arguments = Arguments(function, skip=1)
        self._user_function = UserFunction(function)

    async def take(self, step: StepState, given: Mapping[str, Any] | None) -> Snooze | None:
        if step.steps == 0:
            step.guarded = step.turns == 0
        if step.steps >= step.config.max_steps:
            step.fail("max_steps", f"the run had no answer after {step.steps} steps")
            return None
        arguments = self.arguments.decode(json_text.dumps(given or {}))
        result = await self._user_function.call(Context(step), **arguments)
        step.steps += 1
        if step.alone:
            step.performed = Performed(value=result)
        match result:
            case Snooze():
                return result
            case Next(jobs=(job,), then=None) if type(result) is Next and step.agent.is_step(job):
                if job.worker == step.agent.jobs.turn.worker:
                    step.guarded = False
                step.go_to(job)
            case Next(then=NewJob()) if type(result) is Next:
                await fan_out(step, result)
            case Finish(keep=keep):
                if keep:
                    step.guarded = False
                _finish(step, result)
            case Fail(reason):
                step.fail("step", str(reason))
            case _:
                raise StepMisuse(
                    f"a step returns Next of one step of {step.agent.name}, Next of other jobs "
                    f"with then= such a step, Snooze, Finish or Fail, not {_described(result)}"
                )
        return None


class Turn:
    """The built-in model turn, as a step: `agent.turn`."""

    def __init__(self, job: NewJob) -> None:
        self._job = job

    def new(self) -> NewJob:
        """Return a job for the next model turn, for a step to return in `Next`."""
        return self._job


async def begin_run(
    step: StepState, message_step: UserStep | None, expected: Mapping[str, Any] | None
) -> Snooze | None:
    """The root job of a run: the message step if there is one, and otherwise the first turn.

    During a deploy, the sender's code and this node's may differ. `expected` names the sender's
    message step, and the step runs if either side has one.
    """
    if message_step is not None and expected:
        return await message_step.take(step, None)
    step.guarded = step.agent.message_step is not None or bool(expected)
    if step.agent.message_step is not None:
        step.go_to(step.agent.message_step)
    elif expected:
        step.go_to(step.agent.job_elsewhere(expected["step"], expected["queue"]))
    else:
        await take_turn(step)
    return None


def _finish(step: StepState, finish: Finish) -> None:
    if isinstance(finish.output, Message | Reply):  # The user would be shown all of its fields.
        given = type(finish.output).__name__
        raise StepMisuse(f"Finish takes the run's output, not a {given}: give its .text")
    messages = step.messages()
    positions = range(len(messages) - 1, step.run.first_position, -1)
    at = next((at for at in positions if messages[at].role == "assistant"), None)
    answer = None if at is None or messages[at].tool_calls else messages[at].text
    if finish.accepts_answer and answer is None:
        raise StepMisuse(
            "Finish() accepts the model's answer, and this run has none: give an output"
        )
    is_answer = finish.accepts_answer or (answer is not None and finish.output == answer)
    output: Any = answer if is_answer else finish.output
    typed, known = step.config.output, (at is not None and messages[at].marks) or {}
    if is_answer and OUTPUT in known:
        output = known[OUTPUT]
    elif typed:
        try:
            output = typed.from_answer(output) if is_answer else typed.from_value(output)
        except InvalidInput as error:
            raise StepMisuse(f"Finish needs a value of the agent's output type: {error}") from None
    if is_answer:
        step.complete_run(output, release=at)
    else:
        # Later turns should see what the user was told.
        text = output if isinstance(output, str) else json_text.encode(output, "the run's output")
        if typed is None:  # The text may quote the model.
            marks = marks_of_sections(step.snapshot.request.instructions)
        else:
            marks = {} if (shown := typed.for_end_users(output)) == text else {SHOWN_AS: shown}
        step.append(Message("assistant", text, marks=marks or None))
        step.complete_run(output)


def _described(result: object) -> str:
    if isinstance(result, NewJob):
        return "a bare job: wrap it in Next(...)"
    if isinstance(result, type):
        return f"the class {result.__name__}: call it"
    if type(result) is not Next:
        return type(result).__name__
    workers = [job.worker for job in result.jobs]
    return f"Next({', '.join(workers if len(workers) <= 3 else [*workers[:3], '...'])})"
