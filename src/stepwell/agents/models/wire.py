"""JSON as providers send it: any field may be null, absent or of another type."""

import json
import math
from typing import Any

from stepwell.agents.models.message import ToolCall

Json = dict[str, Any]

_LENIENT = json.JSONDecoder(strict=False, parse_constant=lambda _: None)


def as_dict(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_dicts(value: object) -> list[Json]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_id(value: object) -> str:
    return str(value) if type(value) is int else as_text(value)


def as_count(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value < 2**53 else 0


def parse(text: str) -> Any:
    """Returns the JSON value in `text`, or None if the text is not JSON."""
    try:
        return _LENIENT.decode(text)
    except (ValueError, RecursionError):
        return None


def serialise(body: object) -> bytes:
    """Encodes JSON as UTF-8. Lone surrogates become U+FFFD: servers refuse them even if escaped."""
    text = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
    try:
        return text.encode()
    except UnicodeEncodeError:
        return _pair_surrogates(text, lone="replace").encode()


def join(pieces: list[str]) -> str:
    """Joins a stream's pieces, and repairs any surrogate pair that was split between two."""
    return _pair_surrogates("".join(pieces), lone="surrogatepass")


def arguments_text(value: object) -> str:
    """Returns a call's arguments as text, whether they came as text or as an object."""
    return as_text(value) if isinstance(value, str | None) else json.dumps(value)


def read_call(name: str, arguments: str, call_id: str) -> ToolCall:
    """Parses a call's arguments. If they are malformed, the call's `problem` says why."""
    if not name:
        return ToolCall("unnamed", {}, call_id, arguments, "the call names no tool")
    if arguments.strip() in ("", "null"):
        return ToolCall(name, {}, call_id)
    try:
        parsed = json.loads(arguments, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        return ToolCall(name, {}, call_id, arguments, f"the arguments are not valid JSON: {error}")
    if not isinstance(parsed, dict):
        return ToolCall(name, {}, call_id, arguments, "the arguments must be a JSON object")
    return ToolCall(name, parsed, call_id, arguments)


def arguments_to_send(call: ToolCall) -> str:
    """Returns the provider's original string, or re-encodes it if a server would refuse it."""
    raw = call.raw_arguments
    if raw and not call.problem and not ("\\u" in raw and _has_lone_surrogate(call.arguments)):
        return raw
    return serialise(call.arguments).decode()


def without_lone_surrogates(text: str) -> str:
    return _pair_surrogates(text, lone="replace")


def _has_lone_surrogate(value: object) -> bool:
    text = json.dumps(value, ensure_ascii=False)
    return _pair_surrogates(text, lone="replace") != text


def _pair_surrogates(text: str, lone: str) -> str:
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", lone)


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError(f"{literal[:20]} is not a finite number")
    return number
