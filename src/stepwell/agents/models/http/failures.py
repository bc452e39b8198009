"""Reads a provider's error, in any format, and decides whether waiting can help."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from stepwell.agents.models.finish_reasons import Stop, reasons_for, stop_of
from stepwell.agents.models.message import ToolCall
from stepwell.agents.models.model import RATE_LIMIT_CODES, ModelError
from stepwell.agents.models.no_answer import cut_call
from stepwell.agents.models.reply import Usage
from stepwell.agents.models.wire import Json, as_dict, as_dicts, as_text, parse

STALE_REASONING = "stale_reasoning"
CUT_SHORT = reasons_for(Stop.OUT_OF_TOKENS, Stop.FILTERED)

_OUT_OF_MONEY = {
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "enforced_spend_limit_reached",
    "billing_error",
}
# Classifies errors that come under status 200, which often have no status code of their own.
_CALLER_AT_FAULT = re.compile(
    r"invalid|bad_?request|auth|permission|not_?found|content_filter|policy|unsupported"
    r"|too_large|image",
    re.IGNORECASE,
)
_CONTEXT_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size_error|exceeds the context window"
    r"|maximum (context|prompt) length|prompt is too long|reduce the length of the messages"
    r"|input token count.{0,80}exceeds the maximum|exceed context limit"
    r"|longer than the model.s context length|loaded with context length of only",
    re.IGNORECASE,
)
_STALE_REASONING = re.compile(
    r"bound to a different conversation|invalid_encrypted_content|item with id .rs_\w+. not found"
    r"|(invalid|corrupted) .?(thought )?signature|invalid .data. in .redacted_thinking"
    r"|thinking. blocks .{0,60}cannot be modified"
    r"|without its required (following|.reasoning.) item",
    re.IGNORECASE,
)
_CODE = re.compile(r"[\w.:-]{1,64}", re.ASCII)


def from_response(status: int, headers: Mapping[str, str], body: str) -> ModelError:
    """Builds the error for a failed response. The body may be anything, HTML included."""
    document = parse(body)
    error = _error_in(document) if document else {"message": " ".join(body.split())}
    return _classify(error, status, _retry_after(headers), headers.get("x-should-retry"))


def from_document(document: object) -> ModelError:
    """Builds the error for a failure reported under status 200, in a body or in an event."""
    error = _error_in(document)
    numbers = (str(error.get(field)) for field in ("status_code", "code", "status"))
    status = next((int(n) for n in numbers if re.fullmatch(r"[45][0-9][0-9]", n)), None)
    return _classify(error, status, None, None)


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
        raise cut_call(calls[-1].name, finish)


def _error_in(document: object) -> Json:
    outer = next(iter(as_dicts(document)), {"message": document})
    inner = outer.get("error")
    if isinstance(inner, str):
        return {**outer, "message": f"{inner} {as_text(outer.get('message'))}".strip()}
    return as_dict(inner) or outer


def _classify(
    error: Json, status: int | None, retry_after: float | None, should_retry: str | None
) -> ModelError:
    message = _message_of(error)
    labels = [as_dict(error.get("details")).get("error_code")]
    labels += [error.get(field) for field in ("code", "type", "status")]
    codes = [c for c in map(as_text, labels) if _CODE.fullmatch(c) and not c.isdigit()]
    code = codes[0] if codes else None
    limit_code = next((c for c in codes if c in RATE_LIMIT_CODES), None)
    limited = status == 429 or limit_code is not None

    if spent := _OUT_OF_MONEY.intersection(codes):
        retryable, code = False, min(spent)
    elif limited and "request too large" in message.lower():
        # The request exceeds a whole minute's allowance, so waiting cannot help.
        retryable, code = False, "request_too_large"
    elif not limited and _CONTEXT_OVERFLOW.search(" ".join([*codes, message])):
        retryable, code = False, "context_length_exceeded"
    elif not limited and _STALE_REASONING.search(" ".join([*codes, message])):
        retryable, code = False, STALE_REASONING
    elif should_retry in ("true", "false"):
        retryable = should_retry == "true"
    elif limited or code == "tool_use_failed":
        # "tool_use_failed" is the model's own mistake, which a retry may not repeat.
        retryable, code = True, limit_code or code
    elif status is None:
        retryable = not any(map(_CALLER_AT_FAULT.search, codes))
    else:
        retryable = status in (408, 409) or status >= 500 or (status == 402 and bool(retry_after))

    heading = " ".join(filter(None, [f"HTTP {status}" if status else None, code])) or "error"
    return ModelError(
        f"{heading}: {message}" if message else heading,
        retryable=retryable,
        retry_after=retry_after if retryable else None,
        status=status,
        code=code,
    )


def _message_of(error: Json) -> str:
    said = error.get("message", error.get("detail", error))
    upstream = as_dict(error.get("metadata")).get("raw")
    parts = [p if isinstance(p, str) else json.dumps(p) for p in (said, upstream) if p]
    return ": ".join(parts)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    hints: list[float] = []
    for header, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            hints.append(float(headers.get(header, "")) / per_second)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            hints.append(mktime_tz(date) - time.time())
    return next((seconds for seconds in hints if 0 < seconds < math.inf), None)
