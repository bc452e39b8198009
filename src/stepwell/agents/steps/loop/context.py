"""What a custom loop is given in both its turns and its calls."""

import json
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

from stepwell.agents.definition.context_function import ContextFunction, OfContext
from stepwell.agents.definition.loop_parts import LoopParts
from stepwell.agents.errors import (
    ContextFunctionError,
    NeedsApproval,
    OverBudget,
    ToolError,
    WaitForCap,
)
from stepwell.agents.models import Message, ModelError, Request
from stepwell.agents.steps.context import C, Context
from stepwell.agents.visibility.messages import MISFIT, ModelView
from stepwell.errors import ClaimLost, DatabaseUnavailable
from stepwell.queue import json_text
from stepwell.runtime.concurrency.tasks import leaves

T = TypeVar("T")

_OF_ANY_STEP = (
    ModelError,
    OverBudget,
    WaitForCap,
    ContextFunctionError,
    DatabaseUnavailable,
    ClaimLost,
)
_OF_A_CALL = (*_OF_ANY_STEP, ToolError, NeedsApproval)


class LoopContext(Context[C]):
    @cached_property
    def transcript(self) -> list[Message]:
        """Every message up to this step, each at its position."""
        messages = self._step.messages()
        for at, shown in zip(self._view.positions, self._view.messages, strict=True):
            messages[at] = shown
        return messages

    @cached_property
    def hidden(self) -> frozenset[int]:
        """The positions of the messages that a step refused, which the model must not be sent."""
        return frozenset(range(self._step.at)).difference(self._view.positions)

    def messages_sync(self) -> list[Message]:
        """The blocking form of `messages`."""
        return self._step.view().messages

    @property
    def start(self) -> int:
        """The position at which this run began."""
        return self._step.run.first_position

    @property
    def request(self) -> Request:
        """The agent's own instructions, output schema and tools. It answers those tools' calls."""
        snapshot = self._step.snapshot
        tools, queues = snapshot.request.tools, snapshot.tool_queues
        own = [spec for spec in tools if not self._loop.answers(spec.name, queues)]
        return replace(self._step.turn_request, tools=tuple(own))

    async def from_context(self, function: OfContext[C, T], name: str) -> T:
        """Call a function of the context as `instructions=` is called. Errors call it `name`."""
        step = self._step
        read_context = partial(step.config.read_context, step.run.context)
        return await ContextFunction[T](function, name, lambda value: value).ask(read_context)

    def output_to_json(self, output: object) -> Any:
        """The run's output as it would be stored. Raises `InvalidInput` if it cannot be."""
        if typed := self._step.config.output:
            return typed.from_value(output)
        return json.loads(json_text.encode(output, "the run's output"))

    def output_from_json(self, stored: Any) -> Any:
        """The value that `Run.result` would give for a stored output."""
        return self._step.config.read_output(stored)

    def roll_back(self) -> None:
        """Have this attempt's transaction rolled back, although its outcome commits."""
        self.job._keeps_writes = False

    def handles(self, error: BaseException) -> bool:
        """Whether stepwell has its own answer to this error, such as a wait. If so, raise it."""
        ours = _OF_ANY_STEP if self._step.call is None else _OF_A_CALL
        if all(isinstance(each, ours) for each in leaves(error)):
            return True
        transaction = self.job._transaction
        return transaction is not None and transaction.is_to_blame_for(error)

    @property
    def _loop(self) -> LoopParts:
        assert self._step.agent.loop is not None
        return self._step.agent.loop

    @cached_property
    def _view(self) -> ModelView:
        # Whether later runs see an answer that the loop itself rejected is the loop's affair.
        step = self._step
        messages = step.messages()
        withheld = step.run.transcript.withheld
        return step.view(
            withheld={at for at in withheld if at < step.at and not _is_own_misfit(messages[at])},
        )


def _is_own_misfit(message: Message) -> bool:
    return message.marks is not None and MISFIT in message.marks and "loop" in message.marks
