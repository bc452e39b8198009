"""Reads an exception of Pydantic AI's as a ModelError."""

import json
from collections.abc import Callable, Iterator

from pydantic_ai import exceptions

from stepwell.agents import ModelError, read_error

_LONGEST_TEXT = 2000
# The SDKs' errors that come before a request, by name, since each SDK is optional.
_UNSENT = {
    "NoCredentialsError": "missing_api_key",
    "DefaultCredentialsError": "missing_api_key",
    "ParamValidationError": "invalid_setting",
}
# What Pydantic AI knows to last, whatever the status. The first match applies.
_LASTING = (
    (exceptions.ModelContextWindowExceededError, "context_length_exceeded"),
    (exceptions.ModelQuotaExceededError, "insufficient_quota"),
)


def model_error(error: Exception, hide: Callable[[str], str]) -> ModelError | None:
    """Returns None for an exception that is no failure of a call, such as a bug in a function."""
    if isinstance(error, ModelError):
        return error
    if (read := _read(error)) is None:
        return None
    text = hide(str(read)).replace("\0", "").encode(errors="replace").decode()
    return ModelError(
        text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}...",
        retryable=read.retryable,
        retry_after=read.retry_after,
        status=read.status,
        code=read.code and hide(read.code),
        sent=read.sent,
    )


def _read(error: Exception) -> ModelError | None:
    for each in causes(error):
        # Any other ModelError here is an earlier one, which the caller is still handling.
        if isinstance(each, ModelError) and each.code == "not_on_loopback":
            return each  # An SDK has wrapped a test's refusal to call a real provider.
    for early in (error, error.__cause__):
        if code := _UNSENT.get(type(early).__name__):
            return ModelError(str(early), code=code, sent=False)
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
        each = each.__cause__ or (None if each.__suppress_context__ else each.__context__)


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
