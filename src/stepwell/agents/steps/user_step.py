"""A step that the user wrote: a worker that takes a `Context` and says where the run goes next."""

import functools
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Concatenate, Generic, ParamSpec

from stepwell.agents.endings import Fail, Finish
from stepwell.agents.errors import StepMisuse
from stepwell.agents.models import Message, Reply
from stepwell.agents.steps.context import Context
from stepwell.agents.steps.state import Stage
from stepwell.agents.steps.turn import take_turn
from stepwell.errors import InvalidInput
from stepwell.queue import json_text
from stepwell.queue.jobs.arguments import Arguments
from stepwell.queue.jobs.new_job import NewJob
from stepwell.queue.jobs.returns import Next, Snooze
from stepwell.runtime.concurrency.user_function import UserFunction
from stepwell.runtime.worker import Worker, require_first_parameter

P = ParamSpec("P")
Verdict = Next | Snooze | Finish | Fail
StepFunction = Callable[Concatenate[Context[Any], P], Verdict | Awaitable[Verdict]]


class Step(Generic[P]):
    """What `@agent.step` makes of a function. Calling it calls the function."""

    worker: Worker[..., Any]

    def __init__(self, function: StepFunction[P]) -> None:
        require_first_parameter(function, "step", "ctx: Context")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.arguments = Arguments(function, skip=1)
        self._user_function = UserFunction(function)

    def new(self, /, *args: P.args, **kwargs: P.kwargs) -> NewJob:
        """This step with these arguments, for another step to return in `Next`."""
        return self.worker.new_encoded(self.arguments.encode(args, kwargs))

    def __call__(
        self, ctx: Context[Any], /, *args: P.args, **kwargs: P.kwargs
    ) -> Verdict | Awaitable[Verdict]:
        return self.function(ctx, *args, **kwargs)

    async def take(self, stage: Stage, given: Mapping[str, Any] | None) -> Snooze | None:
        if stage.steps >= stage.crew.profile.max_steps:
            stage.fail("max_steps", f"the run had no answer after {stage.steps} steps")
            return None
        arguments = self.arguments.decode(json_text.dumps(given or {}))
        verdict = await self._user_function.call(Context(stage), **arguments)
        stage.steps += 1
        match verdict:
            case Snooze():
                return verdict
            case Next(jobs=(job,), then=None) if type(verdict) is Next and stage.crew.is_step(job):
                stage.go_to(job)
            case Finish():
                _finish(stage, verdict)
            case Fail(reason):
                stage.fail("step", str(reason))
            case _:
                raise StepMisuse(
                    f"a step returns Next of one step of {stage.crew.name}, Snooze, Finish or "
                    f"Fail, not {_described(verdict)}"
                )
        return None


class Turn:
    """The built-in turn, as a step."""

    def __init__(self, worker: Worker[..., Any]) -> None:
        self._job = worker.new_encoded("{}")

    def new(self) -> NewJob:
        return self._job


async def begin_run(stage: Stage, expected: Mapping[str, Any] | None) -> Snooze | None:
    """The client's code and this node's may differ. If either has a message step, it runs."""
    message_step = stage.crew.message_step
    if message_step is not None and expected:
        return await message_step.take(stage, None)
    if message_step is not None:
        stage.go_to(message_step.new())
    elif expected:
        stage.go_to(stage.crew.elsewhere(expected["step"], expected["queue"]))
    else:
        await take_turn(stage)
    return None


def _finish(stage: Stage, finish: Finish) -> None:
    if isinstance(finish.output, Message | Reply):  # The user would be shown all of its fields.
        given = type(finish.output).__name__
        raise StepMisuse(f"Finish takes the run's output, not a {given}: give its .text")
    messages = stage.messages()
    positions = range(len(messages) - 1, stage.state.first_position, -1)
    at = next((at for at in positions if messages[at].role == "assistant"), None)
    answer = None if at is None or messages[at].tool_calls else messages[at].text
    if finish.accepts_answer and answer is None:
        raise StepMisuse(
            "Finish() accepts the model's answer, and this run has none: give an output"
        )
    is_answer = finish.accepts_answer or (answer is not None and finish.output == answer)
    output: Any = answer if is_answer else finish.output
    if typed := stage.crew.profile.output:
        try:
            output = typed.from_answer(output) if is_answer else typed.from_value(output)
        except InvalidInput as error:
            raise StepMisuse(f"Finish needs a value of the agent's output type: {error}") from None
    if is_answer:
        stage.finish(output, release=at)
    else:
        # Later turns should see what the user was told.
        text = output if isinstance(output, str) else json_text.encode(output, "the run's output")
        stage.append(Message.assistant(text))
        stage.finish(output)


def _described(verdict: object) -> str:
    if isinstance(verdict, NewJob):
        return "a bare job: wrap it in Next(...)"
    if isinstance(verdict, type):
        return f"the class {verdict.__name__}: call it"
    if type(verdict) is not Next:
        return type(verdict).__name__
    jobs = [job.worker for job in verdict.jobs] + (["then="] if verdict.then else [])
    return f"Next({', '.join(jobs)})"
