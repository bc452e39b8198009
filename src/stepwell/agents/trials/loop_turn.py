"""A custom loop's turn in a trial, which is stopped at its model's first reply.

The loop's context has no `StepState` and no whole `Job` behind it. It has stand-ins that can only
read, so whatever is added to those two later is out of a trial's reach until it is added here.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn, cast

from stepwell.agents.context_window.window import window
from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.agents.endings import Reason
from stepwell.agents.errors import StepMisuse
from stepwell.agents.models import Message, Model, ModelError, Reply, Request
from stepwell.agents.runs.cache import RunState
from stepwell.agents.runs.prompt_snapshot import PromptSnapshot
from stepwell.agents.runs.transcript import Transcript
from stepwell.agents.steps.context import require_question
from stepwell.agents.steps.loop.turn import LoopTurn
from stepwell.agents.steps.place import StepArgs, StepPlace
from stepwell.agents.steps.retries import ungrouped
from stepwell.agents.steps.state import StepState
from stepwell.agents.trials.calls import TrialCalls
from stepwell.agents.trials.records import Figures
from stepwell.agents.trials.store import Task
from stepwell.runtime.job import Job

_OF_THE_JOB = {
    *("id", "worker", "queue", "partition", "tags", "meta", "traceparent", "timeout", "waited"),
    *("attempt", "is_last_attempt", "interrupted", "block_on"),
    *("transaction", "transaction_sync", "session", "session_sync", "atomic", "_transaction"),
}


class NotAsked(StepMisuse):
    """The loop has ended its turn with no reply from a model."""


class Answered(NamedTuple):
    request: Request
    reply: Reply
    figures: Figures


class _TrialJob:
    """A job that can be read, and whose transaction is always rolled back."""

    def __init__(self, job: Job) -> None:
        job._keeps_writes = False
        self._job = job

    def __getattr__(self, name: str) -> Any:
        if name in _OF_THE_JOB:
            return getattr(self._job, name)
        if name.startswith("_") or not hasattr(Job, name):
            raise AttributeError(name)
        raise StepMisuse(f"a turn cannot use its job's {name} in a trial: check ctx.trial_of")


class TrialStep(StepPlace):
    """What a `Context` needs of its step, as that stood when the stored turn began."""

    answering = None
    approved = False
    database = None
    emitter = SimpleNamespace(emit=lambda value: None)

    def __init__(
        self,
        agent: AgentDefinition,
        task: Task,
        transcript: Transcript,
        snapshot: PromptSnapshot,
        job: Job,
        calls: TrialCalls,
    ) -> None:
        run, at = RunState(task.run_id), len(transcript.messages)
        run.transcript, run.first_position = transcript, task.first_position
        run.refused = [each for each in task.refused if each < at]
        run.unchecked = [each for each in task.unchecked if each < at]
        run.context, run.owner = task.context, task.owner
        run.options = {"partition": task.partition}
        super().__init__(agent, run, StepArgs(run.id, at), snapshot)
        self.job = _TrialJob(job)
        self.trial_of = task.agent
        self._calls = calls

    def append(self, message: Message) -> None:
        self.appended.append(message)

    async def ask_model(
        self, messages: Sequence[Message], request: Request, *, model: Model | None
    ) -> Reply:
        """The call of `ctx.complete`."""
        messages = window(messages, self.config.max_result_length)
        return (await self.ask(messages, request, model)).reply

    async def ask(
        self, messages: Sequence[Message], request: Request, model: Model | None
    ) -> Answered:
        model = self.agent.override.get() or model or await self.config.model_for(self.run.context)
        return Answered(request, *await self._calls.ask(model, messages, request))


class TrialLoopTurn(LoopTurn[Any]):
    """The loop never gets a reply to `ask`, and its ways to end a turn store nothing.

    It does get the errors, so that it can go on to another model.
    """

    def __init__(self, step: TrialStep) -> None:
        super().__init__(cast(StepState, step))
        self._trial_step = step
        self._stop = asyncio.timeout(None)
        self._is_over = False
        self._answered: Answered | None = None
        self._error: Exception | None = None
        self._ending = "ended the turn without asking a model"

    async def first_reply(self, body: Callable[[LoopTurn[Any]], Awaitable[None]]) -> Answered:
        """Raises the error of the last `ask`, if the loop has made anything else of that."""
        try:
            async with self._stop:
                await body(self)
        except Exception as raised:
            error = ungrouped(raised)
            if self._answered is None and (self._error is None or isinstance(error, ModelError)):
                raise error from error.__cause__
        finally:
            self._is_over = True
        if self._answered is None:
            raise self._error or NotAsked(f"the loop {self._ending}")
        return self._answered

    async def ask(
        self,
        messages: Sequence[Message],
        request: Request | None = None,
        *,
        model: Model | None = None,
        checked: bool = False,
    ) -> NoReturn:
        require_question("ask", messages, request)
        if self._is_over:
            raise asyncio.CancelledError
        try:
            answered = await self._trial_step.ask(messages, request or self.request, model)
        except Exception as error:
            self._error = error
            raise
        if not self._is_over:  # Of several calls at once, the first to end counts.
            self._answered, self._is_over = answered, True
            self._stop.reschedule(0)
        # The turn is cancelled from outside, since this may be a task that the loop has started.
        await asyncio.sleep(1)
        raise asyncio.CancelledError

    def call_tools(self, *arguments: Any, **options: Any) -> None:
        self._ending = "called tools without asking a model"

    def ask_again(self, answer: Message, note: Message) -> None:
        pass

    def finish(self, output: Any, answer: Message) -> None:
        pass

    def fail(self, reason: Reason, detail: str, error: Exception | None = None) -> None:
        self._ending = f"failed before it asked a model: {detail}"
