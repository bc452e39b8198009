"""Validates a model's settings at construction, and merges the user's `extra` into a request."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stepwell.agents.models import wire
from stepwell.agents.models.request import Request
from stepwell.errors import ConfigError

LEAST_THINKING = 1024

_LIMIT_FIELDS = ("max_completion_tokens", "max_output_tokens", "max_tokens")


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

    None removes a field, objects merge, and tools are appended.
    """

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._fields = dict(fields)
        try:
            wire.serialise(self._fields)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"extra must hold only JSON values: {error}") from None
        self.limit = output_limit(self._fields)

    def removes(self, name: str) -> bool:
        return self._fields.get(name, True) is None

    def over(self, body: wire.Json, request: Request) -> wire.Json:
        fields = dict(self._fields)
        if self.limit:
            # Only the user's name for the limit is sent, and a request may still lower its value.
            lowered = request.output_limit(self.limit)
            fields |= {name: lowered if fields.get(name) else None for name in _LIMIT_FIELDS}
        if isinstance(fields.get("tools"), list):
            fields["tools"] = [*(body.get("tools") or ()), *fields["tools"]]
        return _merged(body, fields)


def output_limit(body: wire.Json) -> int | None:
    return next(filter(None, (wire.as_count(body.get(name)) for name in _LIMIT_FIELDS)), None)


def _merged(body: wire.Json, fields: wire.Json) -> wire.Json:
    merged = body | fields
    for name, value in fields.items():
        if isinstance(value, dict) and isinstance(body.get(name), dict):
            merged[name] = _merged(body[name], value)
    return {name: value for name, value in merged.items() if value is not None}
