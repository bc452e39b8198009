"""A provider's limits on requests and tokens, kept by all nodes together."""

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
    """A model whose calls by an agent wait for these rates. Called by itself, it does not wait.

    Args:
        model: One model. In a Fallback, wrap each that has limits.
        requests: Such as `Rate(500, per=60)`.
        tokens: Input and output together.
        name: Calls with the same name share the rates; by default it is the model's.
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
        return identities(self.model)[0]

    async def complete(self, messages: Sequence[Message], request: Request | None = None) -> Reply:
        return await traced_complete(self.model, messages, request or Request())

    def __repr__(self) -> str:
        return f"RateLimited({self.model!r}, requests={self.requests}, tokens={self.tokens})"
