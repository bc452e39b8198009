"""Reads an exception of Pydantic AI's as a ModelError."""

import json
from collections.abc import Callable, Iterator
from traceback import walk_tb

from pydantic_ai import exceptions

from stepwell.agents import ModelError, read_error
from stepwell.errors import StepwellError

_LONGEST_TEXT = 2000
# The SDKs' errors that come before a request, by name, since each SDK is optional.
_UNSENT = {
    "NoCredentialsError": "missing_api_key",
    "DefaultCredentialsError": "missing_api_key",
    "ParamValidationError": "invalid_setting",
}
# Pydantic AI's and httpx's functions that run before a request. Their errors have no one class.
_PREPARATIONS = {"prepare_messages", "prepare_request", "build_request"}
_MISTAKES = (ValueError, TypeError, LookupError, AttributeError, NotImplementedError)
# What Pydantic AI knows to last, whatever the status. The first match applies.
_LASTING = (
    (exceptions.ModelContextWindowExceededError, "context_length_exceeded"),
    (exceptions.ModelQuotaExceededError, "insufficient_quota"),
)


def model_error(
    error: Exception, hide: Callable[[str], str], *, is_unsent: bool
) -> ModelError | None:
    """Returns None for an exception that is no failure of a call, such as a bug in a function.

    Say `is_unsent` if no request can have left. Any failure is then a ModelError, which is free.
    """
    if isinstance(error, ModelError):
        return error
    is_unsent = is_unsent or _came_before_sending(error)
    if (read := _read(error)) is None:
        if not is_unsent or isinstance(error, StepwellError):
            return None
        read = ModelError(
            f"the request could not be made: {type(error).__name__}: {error}",
            retryable=not isinstance(error, _MISTAKES),
            code="request_not_made",
        )
    text = hide(str(read)).replace("\0", "").encode(errors="replace").decode()
    return ModelError(
        text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}...",
        retryable=read.retryable,
        retry_after=read.retry_after,
        status=read.status,
        code=read.code and hide(read.code),
        sent=read.sent and not is_unsent,
    )


def is_failed_download(error: BaseException) -> bool:
    return "download_item" in _functions_in(error)


def _came_before_sending(error: BaseException) -> bool:
    about_a_token = any(type(e).__module__.startswith("google.auth.") for e in _own_causes(error))
    return about_a_token or not _PREPARATIONS.isdisjoint(_functions_in(error))


def _functions_in(error: BaseException) -> set[str]:
    """The functions of Pydantic AI and of httpx that the exception has come out of."""
    return {
        frame.f_code.co_name
        for each in _own_causes(error)
        for frame, _ in walk_tb(each.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(("pydantic_ai.", "httpx"))
    }


def _own_causes(error: BaseException) -> Iterator[BaseException]:
    """Follows only `raise from`, since a caller may still be handling an earlier call's failure."""
    for each in causes(error):
        yield each
        if each.__cause__ is None:
            return


def _read(error: Exception) -> ModelError | None:
    for each in causes(error):
        # Any other ModelError here is an earlier one, which the caller is still handling.
        if isinstance(each, ModelError) and each.code == "not_on_loopback":
            return each  # An SDK has wrapped a test's refusal to call a real provider.
    if is_failed_download(error):
        # An agent knows by the word "file" in the code that a call may pass without attachments.
        said = f"an attachment could not be downloaded: {str(error) or type(error).__name__}"
        return ModelError(said, code="file_not_downloaded", sent=False)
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
