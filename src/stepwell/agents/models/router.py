"""The base of a model that only chooses among other models."""

from abc import abstractmethod
from collections.abc import Sequence

from stepwell.agents.models.message import Message
from stepwell.agents.models.model import Model
from stepwell.agents.models.reply import Reply
from stepwell.agents.models.request import Request
from stepwell.agents.models.streaming import Speaking
from stepwell.agents.models.tracing import SelfTraced, traced_complete


class Router(SelfTraced):
    """A model that sends nothing itself. It is not charged or traced, but each `ask` is."""

    @abstractmethod
    async def complete(self, messages: Sequence[Message], request: Request | None = None) -> Reply:
        """Returns the reply of one of the models that it asks."""

    async def ask(
        self, model: Model, messages: Sequence[Message], request: Request | None = None
    ) -> Reply:
        """Calls `model` as an agent would, within budgets and rates and with a span of its own.

        Text that an earlier model has streamed is taken back.
        """
        with Speaking():
            return await traced_complete(model, messages, request or Request())
