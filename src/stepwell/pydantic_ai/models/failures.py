"""Reads an exception of Pydantic AI's as a ModelError."""

import json
from collections.abc import Iterator

from pydantic_ai import exceptions

from stepwell.agents import ModelError, read_error

# What Pydantic AI knows to last, whatever the status. The first match applies.
_LASTING = (
    (exceptions.ModelContextWindowExceededError, "context_length_exceeded"),
    (exceptions.ModelQuotaExceededError, "insufficient_quota"),
)


def model_error(error: Exception) -> ModelError | None:
    """Returns None for an exception that is no failure of a call, such as a bug in a function."""
    if ours := next((each for each in causes(error) if isinstance(each, ModelError)), None):
        return ours  # An SDK has wrapped it.
    match error:
        case exceptions.ModelHTTPError():
            return _refusal(error, error.status_code, error.headers or {})
        case exceptions.UserError():
            return ModelError(str(error), code="invalid_setting", sent=False)
        case exceptions.ModelConnectionError():
            code = "timeout" if isinstance(error, exceptions.ModelTimeoutError) else "connection"
            sent = error.phase not in ("pool", "connect")
            return ModelError(str(error), retryable=True, code=code, sent=sent)
        case exceptions.ModelRequestTimeout():
            return ModelError(str(error), retryable=True, code="timeout")
        case exceptions.ModelAPIError():
            return _refusal(error, None, {})
        case exceptions.ConcurrencyLimitExceeded():
            return ModelError(str(error), retryable=True, retry_after=1, sent=False)
        case exceptions.ContentFilterError():
            return ModelError(error.message, code="content_filter")
        case exceptions.UnexpectedModelBehavior():
            return ModelError(error.message, retryable=True, code="unreadable_reply")
    return None


def causes(error: BaseException) -> Iterator[BaseException]:
    """The exception, and those that a traceback shows with it."""
    seen: set[int] = set()
    each: BaseException | None = error
    while each is not None and id(each) not in seen:
        seen.add(id(each))
        yield each
        each = each.__cause__ or each.__context__


def _refusal(
    error: exceptions.ModelAPIError, status: int | None, headers: dict[str, str]
) -> ModelError:
    body = error.body or {"message": error.message, "code": error.provider_error_code}
    if isinstance(body, dict) and isinstance(aws := body.get("Error"), dict):
        body = {"message": aws.get("Message"), "code": aws.get("Code")}
    text = body if isinstance(body, str) else json.dumps(body, default=str)
    read = read_error(status, headers, text)
    lasting = next((code for kind, code in _LASTING if isinstance(error, kind)), None)
    if lasting:
        read.retryable, read.retry_after, read.code = False, None, lasting
    elif status is None and isinstance(error, exceptions.ModelRequestRejectedError):
        read.retryable = False
    elif read.retryable:
        read.retry_after = read.retry_after or error.retry_after or None
        if status != 429 and isinstance(error, exceptions.ModelRateLimitError):
            read.code = "rate_limit_exceeded"
    return read
