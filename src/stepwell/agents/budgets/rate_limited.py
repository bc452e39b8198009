"""A provider's limits on requests and tokens, enforced across all nodes."""

from collections.abc import Sequence

from stepwell.agents.models import (
    Identity,
    Message,
    Model,
    Reply,
    Request,
    identities,
    resolve_model,
    traced_complete,
)
from stepwell.agents.models.tracing import SelfTraced
from stepwell.errors import ConfigError
from stepwell.queue import checks
from stepwell.queue.limits.rates import Rate

_MAX_NAME_LENGTH = 110


class RateLimited(SelfTraced):
    """A model with rate limits. An agent's calls wait for the rates, and direct calls do not.

    Args:
        model: A single model. In a Fallback, wrap each model that has limits.
        requests: The rate of requests, such as `Rate(500, per=60)`.
        tokens: The rate of input and output tokens together.
        name: Calls with the same name share the rates; by default the model's name.
    """

    def __init__(
        self,
        model: Model | str,
        *,
        requests: Rate | None = None,
        tokens: Rate | None = None,
        name: str | None = None,
    ) -> None:
        self.model = resolve_model(model) if isinstance(model, str) else model
        if isinstance(model, type | RateLimited) or not hasattr(self.model, "complete"):
            raise ConfigError(f"RateLimited takes a model, not {type(model).__name__}")
        if len(identities(self.model)) > 1:
            raise ConfigError("each model has its own rates: put RateLimited inside the Fallback")
        given = [rate for rate in (requests, tokens) if rate is not None]
        if not given or not all(isinstance(rate, Rate) for rate in given):
            raise ConfigError("RateLimited needs requests= or tokens=, such as Rate(500, per=60)")
        self.requests = requests
        self.tokens = tokens
        shared_as = self.identity.name[-_MAX_NAME_LENGTH:] if name is None else name
        self.name = checks.name("the name of a model's rates", shared_as, _MAX_NAME_LENGTH)

    @property
    def identity(self) -> Identity:
        """The identity of the wrapped model."""
        return identities(self.model)[0]

    async def complete(self, messages: Sequence[Message], request: Request | None = None) -> Reply:
        """Call the wrapped model at once. The rates apply only to calls that an agent makes."""
        return await traced_complete(self.model, messages, request or Request())

    def __repr__(self) -> str:
        return f"RateLimited({self.model!r}, requests={self.requests}, tokens={self.tokens})"
