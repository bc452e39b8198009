"""The protocol that a model implements, and the error that it raises when a call fails."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Protocol

from stepwell.agents.models.message import Message
from stepwell.agents.models.reply import UNREPORTED, Reply
from stepwell.agents.models.request import Request
from stepwell.errors import StepwellError

RATE_LIMIT_CODES = frozenset({"rate_limit_exceeded", "rate_limit_error", "slow_down"})
OVERFLOW_CODE = "context_length_exceeded"
"""The code of a `ModelError` for a prompt that is too long."""


class Model(Protocol):
    """Any object with an async `complete` method can serve as an agent's model."""

    # The narrowest form of the call, so that a class may name its parameters as it likes, take
    # any Sequence, and give `request` a default or not.
    async def complete(self, messages: list[Message], request: Request, /) -> Reply:
        """Returns the model's next reply to `messages`. Raises ModelError if the call fails."""


class ModelError(StepwellError):
    """A model call failed. It is `retryable` if the same call may succeed later."""

    _waits_for = "rate"
    """What a call that was held back waits for, which names the span of the wait."""
    _usage = UNREPORTED
    """What was billed for a reply that arrived, but cannot be used."""

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | timedelta | None = None,
        status: int | None = None,
        code: str | None = None,
        sent: bool = True,
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after: float | None = (
            retry_after.total_seconds() if isinstance(retry_after, timedelta) else retry_after
        )
        self.status = status
        self.code = code
        self.sent = sent
        """False if the request is known never to have been sent, so that it cannot be billed."""

    @staticmethod
    def of_several(failures: Sequence[tuple[str, "ModelError"]]) -> "ModelError":
        """Merges the errors of several models, each given with its model's name.

        The result is retryable if any of them is, after the shortest wait.
        """
        errors = [error for _, error in failures]
        best = min(errors, key=lambda error: (not error.retryable, error.retry_after or 0))
        merged = ModelError(
            "; ".join(f"{name}: {error}" for name, error in failures),
            retryable=best.retryable,
            retry_after=best.retry_after,
            status=best.status,
            code=best.code,
            sent=any(error.sent for error in errors),
        )
        merged._waits_for = best._waits_for
        return merged

    @property
    def rate_limited(self) -> bool:
        """Whether the call hit a rate limit, so that it can wait without counting as a failure."""
        return self.retryable and (
            self.status == 429
            or self.code in RATE_LIMIT_CODES
            # A failing server may send Retry-After for ever, so a 5xx must use up attempts.
            or (self.retry_after is not None and (self.status or 0) < 500)
        )
