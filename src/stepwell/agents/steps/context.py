"""The `Context` that is passed to a step or a tool."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic

import psycopg
from typing_extensions import TypeVar

from stepwell.agents import ids
from stepwell.agents.errors import StepMisuse
from stepwell.agents.events.emitter import Emitter
from stepwell.agents.models import Message, Model, Reply, Request, ToolCall
from stepwell.agents.steps.state import StepState
from stepwell.errors import ConfigError
from stepwell.queue.checks import Duration
from stepwell.queue.flows.signals import Signal
from stepwell.queue.flows.upstream import Upstream
from stepwell.queue.jobs.returns import Wait
from stepwell.runtime.job import A, S

C = TypeVar("C", default=Any, covariant=True)


class Context(Generic[C]):
    """One attempt at a step or a tool call. A plain `def` uses the methods that end in `_sync`."""

    if TYPE_CHECKING:
        # This is how the types of `@agent.tool` tell a Context from a tool's own argument.
        __sizeof__: None  # type: ignore[assignment]

    def __init__(self, step: StepState) -> None:
        self._step = step
        self._emitter = step.emitter = step.emitter or Emitter(
            step.database, step.job, step.run.id, step.at, step.call
        )
        self.job = step.job
        self.run_id = step.run.id
        self.conversation_id = step.run.conversation_id

    @cached_property
    def context(self) -> C:
        """The conversation's context, as `start` or the latest `send` up to this run gave it."""
        value: C = self._step.config.read_context(self._step.run.context)
        return value

    @property
    def owner(self) -> str | None:
        """The person whom the conversation belongs to."""
        return self._step.run.owner

    @property
    def partition(self) -> str | None:
        """The tenant that the conversation belongs to."""
        return self._step.run.partition

    @property
    def attempt(self) -> int:
        """The number of this attempt at the step or tool call, counted from 1."""
        return self.job.attempt

    @property
    def tool_call(self) -> ToolCall | None:
        """The call that this tool answers, with an approver's changes. It is None in a step."""
        return self._step.answering

    @property
    def approved(self) -> bool:
        """Whether a person has approved this tool call."""
        return self._step.approved

    @property
    def trial_of(self) -> str | None:
        """In a trial of a loop, the agent whose stored turn is being tried. In a run it is None."""
        return self._step.trial_of

    @property
    def idempotency_key(self) -> str:
        """A key for outside effects, unique to this step or call and the same on each attempt."""
        step = self._step
        return ids.digest(self.run_id, step.at, step.steps, step.call)

    async def messages(self) -> list[Message]:
        """Return the transcript as the model may see it, with what this step has appended."""
        return self.messages_sync()

    def messages_sync(self) -> list[Message]:
        """The blocking form of `messages`."""
        step = self._step
        messages, positions = step.view()
        if step.steps == step.turns == 0:
            # This is the message step. In a resumed run, hide the messages that earlier steps left
            # after the user's message.
            asked = positions.index(step.run.asked_at)
            del messages[asked + 1 : len(messages) - len(step.appended)]
        return messages

    def append(self, message: Message) -> None:
        """Add a message to the transcript. It commits with this step's outcome."""
        if self._step.call is not None:
            raise StepMisuse(
                "a tool cannot append: nothing may stand between a call and its result"
            )
        if not isinstance(message, Message) or message.role == "tool" or message.tool_calls:
            raise StepMisuse(
                "a step may append only a note, a user message, or an assistant message with no "
                "tool calls, such as Message.note(text)"
            )
        self._step.append(message)

    def emit(self, value: object) -> None:
        """Send a JSON value to all readers, end users included, as an event of type "data".

        It returns at once, on any thread, and the value stays even if this attempt fails. Raises
        `InvalidInput` past 64 KiB for a value, or 1,000 values for an attempt.
        """
        self._emitter.emit(value)

    def keep(self) -> None:
        """Let the user's message pass now, so that later runs see it however this run ends.

        Like `append`, this commits with the step's outcome.
        """
        self._step.guarded = False

    async def complete(
        self,
        messages: Sequence[Message],
        request: Request | None = None,
        *,
        model: Model | str | None = None,
    ) -> Reply:
        """Ask `model`, or else the agent's model. Nothing is appended to the transcript.

        The call is traced, charged to the run's budget, and shown among the run's steps.
        """
        step = self._step
        require_question("complete", messages, request)
        try:
            chosen = None if model is None else step.config.as_model(model)
        except ConfigError as error:
            raise StepMisuse(str(error)) from None
        if step.call is not None:  # Providers reject tool calls that have no results yet.
            reply = step.run.transcript.messages[step.at - 1]
            messages = [Message.assistant(m.text) if m == reply else m for m in messages]
        return await step.ask_model(messages, request or Request(), model=chosen)

    def complete_sync(
        self,
        messages: Sequence[Message],
        request: Request | None = None,
        *,
        model: Model | str | None = None,
    ) -> Reply:
        """The blocking form of `complete`."""
        return self.job.block_on(self.complete(messages, request, model=model))

    async def upstream(self) -> list[Upstream]:
        """In a `then=` step, return the children's states and results, in the order given."""
        return await self.job.upstream()

    def upstream_sync(self) -> list[Upstream]:
        """The blocking form of `upstream`."""
        return self.job.upstream_sync()

    async def signal(self, name: str, *, timeout: Duration) -> Signal | Wait:
        """Return the signal `name`, once `app.signals.send` has sent it or `timeout` has passed.

        Until then, this returns a `Wait`, which the step or tool must return.
        """
        return await self.job.signal(name, timeout=timeout)

    def signal_sync(self, name: str, *, timeout: Duration) -> Signal | Wait:
        """The blocking form of `signal`."""
        return self.job.signal_sync(name, timeout=timeout)

    async def transaction(self) -> psycopg.AsyncConnection[Any]:
        """Return a connection whose writes commit with this step's outcome, exactly once."""
        return await self.job.transaction()

    def transaction_sync(self) -> psycopg.Connection[Any]:
        """The blocking form of `transaction`."""
        return self.job.transaction_sync()

    async def session(self, maker: Callable[[], A], /) -> A:
        """Return a SQLAlchemy session whose writes commit with the step's outcome, exactly once."""
        return await self.job.session(maker)

    def session_sync(self, maker: Callable[[], S], /) -> S:
        """The blocking form of `session`, for a `sessionmaker`."""
        return self.job.session_sync(maker)

    def atomic(self, using: str = "default") -> AbstractContextManager[None]:
        """In a plain `def`, have Django's writes from now on commit with the step's outcome."""
        return self.job.atomic(using)


def require_question(method: str, messages: object, request: object) -> None:
    listed = messages if isinstance(messages, Sequence) else ()
    if not (listed and all(isinstance(each, Message) for each in listed)):
        raise StepMisuse(f"{method} takes a list of messages, such as [Message.user(text)]")
    if not isinstance(request, Request | None):
        raise StepMisuse(f"{method} takes a request second, such as Request(instructions=text)")
