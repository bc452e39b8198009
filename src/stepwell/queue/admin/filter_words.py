"""A filter in words, for the question that comes before a bulk change."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from stepwell.queue import json_text


def described(filter: Mapping[str, Any]) -> str:
    """Such as `state discarded or cancelled, worker "send"`. Empty if it has no condition."""
    return ", ".join(
        _condition(part, value) for part, value in filter.items() if value or value is False
    )


def _condition(part: str, value: Any) -> str:
    if isinstance(value, bool):
        return part if value else f"not {part}"
    return f"{part.replace('_', ' ')} {_value(part, value)}"


def _value(part: str, value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC).replace(tzinfo=None)} UTC"
    if isinstance(value, Mapping | str | int):
        return json_text.dumps(value)
    words = (str(each) if part == "state" else json_text.dumps(each) for each in value)
    return (" and " if part == "tags" else " or ").join(words)
