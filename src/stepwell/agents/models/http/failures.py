"""Reads a provider's error, in any format, and decides whether waiting can help."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

import stepwell.agents.models.error_words as words
from stepwell.agents.models.finish_reasons import Stop, stop_of
from stepwell.agents.models.message import ToolCall
from stepwell.agents.models.model import OVERFLOW_CODE, RATE_LIMIT_CODES, ModelError
from stepwell.agents.models.no_answer import cut_call
from stepwell.agents.models.reply import Usage
from stepwell.agents.models.wire import Json, as_dict, as_dicts, as_id, as_text, parse

STALE_REASONING = "stale_reasoning"

_CONTENT_STATUSES = (400, 413, 415, 422)
_NOT_THE_CONTENT = (OVERFLOW_CODE, "invalid_api_key", "model_not_found", STALE_REASONING)
_MOST_SEARCHED = 8192
_CODE = re.compile(r"[\w.:-]{1,64}", re.ASCII)


def from_response(status: int, headers: Mapping[str, str], body: str) -> ModelError:
    """Builds the error for a failed response. The body may be anything, HTML included."""
    document = parse(body)
    error = _error_in(document) if document else {"message": " ".join(body.split())}
    return _classify(error, status, headers)


def read_error(status: int | None, headers: Mapping[str, str], body: str) -> ModelError:
    """Reads a provider's error as the built-in models do, to tell whether waiting can help.

    The names of `headers` are in lower case. An error inside a stream has no `status`.
    """
    if status is None:
        return from_document(parse(body) or body)
    return from_response(status, headers, body)


def from_document(document: object) -> ModelError:
    """Builds the error for a failure reported under status 200, in a body or in an event."""
    error = _error_in(document)
    numbers = (str(error.get(field)) for field in ("status_code", "code", "status"))
    status = next((int(n) for n in numbers if re.fullmatch(r"[45][0-9][0-9]", n)), None)
    return _classify(error, status, {})


def blames_content(error: ModelError) -> bool:
    """Whether the provider refused what the messages hold, not the key, the model or a setting."""
    code = error.code or ""
    if error.retryable or code in _NOT_THE_CONTENT or words.QUOTA.fullmatch(code):
        return False
    if error.status is None:
        return bool(words.ABOUT_A_FILE.search(code))
    return error.status in _CONTENT_STATUSES and not words.WRONG_SETTING.search(str(error))


def unreadable(what: str) -> ModelError:
    return ModelError(what, retryable=True, code="unreadable_reply")


def is_error(document: Json, *, unless_it_has: str) -> bool:
    """Whether a body under status 200 is an error in place of a reply."""
    said = any(document.get(name) for name in ("error", "message", "detail"))
    return said and not document.get(unless_it_has)


def read_event(name: str, data: str) -> object:
    """Returns an event's JSON, or None for a keep-alive. Raises ModelError for an error event."""
    value = parse(data)
    if name == "error":
        raise from_document(value or data)
    if value is None and (name == "message" or data.lstrip().startswith("{")):
        # Skipping the event would leave a hole in the text, or in a call's arguments.
        raise unreadable("the stream was cut short, or an event in it is not JSON")
    return value


def refuse_cut_calls(calls: list[ToolCall], finish: str, usage: Usage, limit: int | None) -> None:
    if not calls:
        return
    # vLLM can report a truncated reply as finished, with broken or empty arguments in its last
    # call.
    at_limit = limit is not None and limit <= usage.output_tokens
    is_cut = stop_of(finish) in (Stop.OUT_OF_TOKENS, Stop.FILTERED)
    if is_cut or (at_limit and not calls[-1].arguments):
        raise cut_call(calls[-1].name, finish, usage)


def _error_in(document: object) -> Json:
    outer = next(iter(as_dicts(document)), {"message": document})
    inner = outer.get("error")
    if isinstance(inner, str):
        return {**outer, "message": f"{inner} {as_text(outer.get('message'))}".strip()}
    return as_dict(inner) or outer


def _classify(error: Json, status: int | None, headers: Mapping[str, str]) -> ModelError:
    message = _message_of(error)
    details = as_dicts(error.get("details"))
    labels = [detail.get("error_code") for detail in details]
    labels += [error.get(field) for field in ("code", "type", "status")]
    labels += [detail.get("reason") for detail in details]
    labels.append(headers.get("x-amzn-errortype", "").partition(":")[0])
    codes = [code for code in map(as_id, labels) if _CODE.fullmatch(code)]
    code = next((code for code in codes if not code.isdigit()), None)
    limited = status == 429 or any(map(words.RATE_LIMIT.fullmatch, codes))
    said = " ".join([*codes, message[:_MOST_SEARCHED]])
    retry_after = retry_after_in(headers) or (_wait_in(details, said) if limited else None)

    if lasting := _spent_quota(codes, details, said) or _lasting_cause(said, status, limited):
        retryable, code = False, lasting
    elif (told := headers.get("x-should-retry")) in ("true", "false"):
        retryable = told == "true"
    elif limited:
        known = next((code for code in codes if code in RATE_LIMIT_CODES), None)
        retryable, code = True, known or (code if status == 429 else "rate_limit_exceeded")
    elif any(map(words.PASSING.fullmatch, codes)):
        retryable = True
    elif status is None:
        retryable = not any(map(words.CALLER_AT_FAULT.search, codes))
    else:
        # 498 is Groq's "out of capacity". OpenRouter's 402 names a wait if it will pass.
        retryable = status in (408, 409, 498) or status >= 500
        retryable = retryable or (status == 402 and bool(retry_after))

    heading = " ".join(filter(None, [f"HTTP {status}" if status else None, code])) or "error"
    return ModelError(
        f"{heading}: {message}" if message else heading,
        retryable=retryable,
        retry_after=retry_after if retryable else None,
        status=status,
        code=code,
    )


def _spent_quota(codes: list[str], details: list[Json], said: str) -> str | None:
    """Returns a code if the money or the day's allowance is gone, which many report as a 429."""
    if code := next(filter(words.QUOTA.fullmatch, codes), None):
        return "insufficient_quota" if code.isdigit() else code
    violations = [each for detail in details for each in as_dicts(detail.get("violations"))]
    is_daily = any("PerDay" in as_text(violation.get("quotaId")) for violation in violations)
    return "insufficient_quota" if is_daily or words.NO_CREDIT.search(said) else None


def _lasting_cause(said: str, status: int | None, limited: bool) -> str | None:
    """Returns a code if the same request will always fail, for a cause that its status hides."""
    if limited:
        # The request exceeds a whole minute's allowance.
        return "request_too_large" if "request too large" in said.lower() else None
    if words.OVERFLOW.search(said):
        return OVERFLOW_CODE
    if words.STALE_BLOCKS.search(said) and status not in (401, 403):
        return STALE_REASONING
    if status in (None, 400, 422):
        if words.WRONG_KEY.search(said):
            return "invalid_api_key"
        if words.WRONG_MODEL.search(said):
            return "model_not_found"
    return None


def _wait_in(details: list[Json], said: str) -> float | None:
    """Returns the wait that a body names. Gemini sends no header, and an event cannot have one."""
    delays = "".join(f"retry in {detail.get('retryDelay')} " for detail in details)
    if found := words.TRY_AGAIN.search(delays + said):
        return float(found[1]) / (1000 if found[2].lower() == "ms" else 1) or None
    return None


def _message_of(error: Json) -> str:
    said = error.get("message", error.get("detail", error))
    upstream = as_dict(error.get("metadata")).get("raw")
    parts = [p if isinstance(p, str) else json.dumps(p) for p in (said, upstream) if p]
    return ": ".join(parts)


def retry_after_in(headers: Mapping[str, str]) -> float | None:
    hints: list[float] = []
    for header, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            hints.append(float(headers.get(header, "")) / per_second)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            hints.append(mktime_tz(date) - time.time())
    return next((seconds for seconds in hints if 0 < seconds < math.inf), None)
