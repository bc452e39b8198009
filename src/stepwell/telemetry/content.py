"""Cutting content to the length of an attribute. What was JSON stays JSON."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from opentelemetry import trace

LONGEST = 100_000
_CUT = "…"
_SMALLEST_SHARE = 200
"""An item that would get fewer characters than this is left out, since it would say nothing."""
_SEPARATOR = len(", ")

_dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str).encode


def limit_of(span: trace.Span) -> int:
    """The length past which the SDK would cut an attribute itself. It has no public name."""
    limit = getattr(getattr(span, "_limits", None), "max_span_attribute_length", None)
    return min(limit, LONGEST) if isinstance(limit, int) else LONGEST


def fit(content: object, limit: int) -> str | None:
    """Returns text as it is, and anything else as JSON. None means that nothing fits."""
    if not isinstance(content, str):
        return _fit_json(_as_json(content), limit)
    if len(content) <= limit:
        return content
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(content, parse_constant=str), dict | list | str):
            return _fit_json(_as_json(value), limit)
    return content[: limit - 1] + _CUT if limit else None


def fit_newest(messages: Sequence[object], limit: int) -> tuple[str | None, int]:
    """Returns the last messages as a JSON array, and how many were left out before them.

    Only the first message of the array can have been cut.
    """
    kept: list[str] = []
    room = limit - len("[]")
    for message in reversed(messages):
        text = _as_json(message)
        if len(text) > room:
            if (room >= _SMALLEST_SHARE or not kept) and (cut := _fit_json(text, room)):
                kept.append(cut)
            break
        kept.append(text)
        room -= len(text) + _SEPARATOR
    array = f"[{', '.join(reversed(kept))}]"
    return array if len(array) <= limit else None, len(messages) - len(kept)


def _as_json(content: object) -> str:
    with suppress(Exception):
        return _dumps(content)
    with suppress(Exception):  # JSON has no NaN or infinity, so they become strings.
        return _dumps(json.loads(json.dumps(content, default=str), parse_constant=str))
    return _dumps(f"<{type(content).__name__}>")


def _fit_json(text: str, room: int) -> str | None:
    if len(text) <= room:
        return text
    try:
        return _cut(json.loads(text), room)
    except RecursionError:
        return None


def _cut(value: Any, room: int) -> str | None:
    """Returns JSON of at most `room` characters for a value that takes more."""
    if isinstance(value, str):
        return _cut_string(value, room)
    if isinstance(value, list) and room >= 2:
        return f"[{_cut_items([('', each) for each in value[:room]], room - 2)}]"
    if isinstance(value, dict) and room >= 2:
        pairs = [(f"{_dumps(key)}: ", each) for key, each in list(value.items())[:room]]
        return f"{{{_cut_items(pairs, room - 2)}}}"
    return None


def _cut_string(value: str, room: int) -> str | None:
    if room < len(_dumps(_CUT)):
        return None
    fits, too_long = 0, min(len(value), room)  # Escapes make a prefix longer than its length.
    while too_long - fits > 1:
        middle = (fits + too_long) // 2
        if len(_dumps(value[:middle] + _CUT)) <= room:
            fits = middle
        else:
            too_long = middle
    return _dumps(value[:fits] + _CUT)


def _cut_items(items: list[tuple[str, Any]], room: int) -> str:
    """Keeps the first items, each a label and a value. Large ones share what small ones leave."""
    texts: list[str] = []
    room += _SEPARATOR  # The last item has none.
    promised = 0
    for label, value in items:
        text = _dumps(value)
        overhead, least = len(label) + _SEPARATOR, min(len(text), _SMALLEST_SHARE)
        # An array's later items are alike, but an object is of little use without each member.
        if promised + overhead + (least if texts and not label else 1) > room:
            break
        texts.append(text)
        room -= overhead
        promised += least

    kept: dict[int, str] = {}
    for done, at in enumerate(sorted(range(len(texts)), key=lambda at: len(texts[at]))):
        share, (label, value) = room // (len(texts) - done), items[at]
        if fitted := texts[at] if len(texts[at]) <= share else _cut(value, share):
            kept[at] = label + fitted
            room -= len(fitted)
    return ", ".join(kept[at] for at in sorted(kept))
