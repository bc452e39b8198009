"""Validates a model's settings at construction, and merges the user's `extra` into a request."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stepwell.agents.models import wire
from stepwell.agents.models.request import Request
from stepwell.errors import ConfigError

LEAST_THINKING = 1024

_LIMIT_FIELDS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
_LIMIT_FIELDS_OF = {
    "anthropic": ("max_tokens",),
    "openai-chat": ("max_completion_tokens", "max_tokens"),
    "openai-responses": ("max_output_tokens",),
}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value)


def _is_not_blank(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


_NUMBER = ("a number", _is_number)
_COUNT = ("a positive integer", lambda value: type(value) is int and value > 0)
_RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "name": ("a str that is not empty", _is_not_blank),
    "timeout": ("a positive duration", lambda value: isinstance(value, int | float) and value > 0),
    "max_tokens": _COUNT,
    "temperature": _NUMBER,
    "top_p": _NUMBER,
    "top_k": _COUNT,
    "presence_penalty": _NUMBER,
    "frequency_penalty": _NUMBER,
    "seed": ("an integer", lambda value: type(value) is int),
    "stop": (
        "a list of texts",
        lambda value: isinstance(value, Sequence) and all(map(_is_text, value)),
    ),
    "effort": ('a word such as "low" or "high"', _is_not_blank),
    "thinking": (
        f"True, False or a number of tokens from {LEAST_THINKING}",
        lambda value: isinstance(value, bool) or (type(value) is int and value >= LEAST_THINKING),
    ),
    "cache": ('True, False or "1h"', lambda value: value in (True, False, "1h")),
}


def check(**settings: object) -> None:
    for name, value in settings.items():
        wanted, is_right = _RULES[name]
        if not is_right(value):
            raise ConfigError(f"a model's {name} must be {wanted}, not {value!r}")


def check_private(**settings: object) -> None:
    """Checks the settings that may hold a key, without quoting them.

    An empty one is usually a lookup that found nothing, so it must not stand for the default.
    """
    for name, value in settings.items():
        if not isinstance(value, str | None):
            raise ConfigError(f"a model's {name} must be a str, not {type(value).__name__}")
        if value is not None and not value.strip():
            raise ConfigError(f"a model's {name} is empty: give it a value, or leave it out")


def cache_control(cache: bool | str) -> wire.Json | None:
    if not cache:
        return None
    return {"type": "ephemeral"} | ({"ttl": cache} if isinstance(cache, str) else {})


class Extra:
    """Extra fields for each request.

    None removes a field, objects merge, and tools are appended. A request's limit on the output
    holds whatever the fields say, since a budget may rely on it.
    """

    def __init__(self, fields: Mapping[str, Any], format: str) -> None:
        self._fields = dict(fields)
        try:
            wire.serialise(self._fields)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"extra must hold only JSON values: {error}") from None
        self.limit = output_limit(self._fields)
        limit_fields = _LIMIT_FIELDS_OF[format]
        named = [name for name in limit_fields if name in fields]
        self.lifts_limit = bool(named) and not any(wire.as_count(fields[name]) for name in named)
        """Whether the format's own limit is removed, or set to something that is no count."""
        # Of the format's names for the limit, only the user's is sent.
        if named and not self.lifts_limit:
            self._fields = dict.fromkeys(limit_fields) | self._fields

    def removes(self, name: str) -> bool:
        return self._fields.get(name, True) is None

    def over(self, body: wire.Json, request: Request) -> wire.Json:
        fields = dict(self._fields)
        if request.max_tokens and self.lifts_limit:
            fields = {name: value for name, value in fields.items() if name not in _LIMIT_FIELDS}
        if limit := request.output_limit(self.limit):
            fields |= {name: limit for name in _LIMIT_FIELDS if fields.get(name)}
        if request.max_tokens:
            fields |= _thinking_within(wire.as_dict(fields.get("thinking")), request.max_tokens)
        if isinstance(fields.get("tools"), list):
            fields["tools"] = [*(body.get("tools") or ()), *fields["tools"]]
        return _merged(body, fields)


def output_limit(body: wire.Json) -> int | None:
    return next(filter(None, (wire.as_count(body.get(name)) for name in _LIMIT_FIELDS)), None)


def _thinking_within(thinking: wire.Json, limit: int) -> wire.Json:
    """Returns the change that leaves room for an answer, if the thinking would fill the limit."""
    if wire.as_count(thinking.get("budget_tokens")) < limit:
        return {}
    half = limit // 2
    return {"thinking": thinking | {"budget_tokens": half} if half >= LEAST_THINKING else None}


def _merged(body: wire.Json, fields: wire.Json) -> wire.Json:
    merged = body | fields
    for name, value in fields.items():
        if isinstance(value, dict) and isinstance(body.get(name), dict):
            merged[name] = _merged(body[name], value)
    return {name: value for name, value in merged.items() if value is not None}
