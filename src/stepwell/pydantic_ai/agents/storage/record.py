"""Writing the record from which `History` rebuilds what a turn did to the history."""

from collections.abc import Sequence
from copy import copy
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelRequest, ModelRequestPart

from stepwell.agents import Message
from stepwell.pydantic_ai.agents.storage import forms
from stepwell.pydantic_ai.agents.storage.forms import Json
from stepwell.pydantic_ai.agents.storage.history import History, Key
from stepwell.pydantic_ai.models.replies import response_of


def record_of(before: History, after: Sequence[ModelMessage], reply: Message) -> Json:
    """`before` must be a history that no run has had, since hooks may change messages in place."""
    found = _places(before.messages, after)
    end = len(after)
    ends: dict[str, ModelMessage] = {}
    for kind in ("response", "request"):
        if end and found[end - 1] is None and after[end - 1].kind == kind:
            end -= 1
            ends[kind] = after[end]

    record: Json = {"at": round(datetime.now(UTC).timestamp() * 1000)}
    if found[:end] != list(range(len(before.entries))):
        record["earlier"] = _earlier(before, after[:end], found[:end])
    if (request := ends.get("request")) is not None:
        record["request"] = stored = _stored(before, request)
        if stored["parts"] == before.unsent:
            del stored["parts"]
    if (response := ends.get("response")) is not None:
        is_the_reply = list(response.parts) == list(response_of(reply).parts)
        record["response"] = stored = _stored(before, response, with_parts=not is_the_reply)
    return record


def _places(known: Sequence[ModelMessage], messages: Sequence[ModelMessage]) -> list[int | None]:
    """Where each message is among the known ones. Most come in order, so those are tried first."""
    places: list[int | None] = []
    unused = dict.fromkeys(range(len(known)))
    for message in messages:
        expected = 0 if not places or places[-1] is None else places[-1] + 1
        if expected in unused and known[expected] == message:
            place: int | None = expected
        else:
            place = next((at for at in unused if known[at] == message), None)
        if place is not None:
            del unused[place]
        places.append(place)
    return places


def _earlier(
    before: History, messages: Sequence[ModelMessage], places: Sequence[int | None]
) -> list[Any]:
    keys = sorted(entry.key for entry in before.entries)
    next_key = dict(pairwise(keys))
    items: list[Any] = []
    for message, place in zip(messages, places, strict=True):
        if place is None:
            items.append({**_stored(before, message), "kind": message.kind})
            continue
        key = before.entries[place].key
        if items and isinstance(span := items[-1], list) and next_key.get(span[1]) == key:
            span[1] = key
        else:
            items.append([key, key])
    return items


def _stored(before: History, message: ModelMessage, *, with_parts: bool = True) -> Json:
    dumped = copy(message)
    if isinstance(message, ModelRequest) or not with_parts:
        dumped.parts = []
    whole = forms.dump_message(dumped)
    left_out = ["request_timestamp", "duration"]
    if message.timestamp is None or message.timestamp.astimezone(UTC) >= before.now:
        left_out.append("timestamp")
    if isinstance(message, ModelRequest):
        whole["parts"] = [_key_of(before, part) or forms.dump_part(part) for part in message.parts]
    else:
        whole["usage"] = forms.dump_usage(message.usage) or None
        left_out += [] if with_parts else ["parts"]
    return before.fields.write(forms.changed(whole, dict.fromkeys(left_out)))


def _key_of(before: History, part: ModelRequestPart) -> Key | None:
    """The key of a stored part that differs from this one at most in its time."""
    content = getattr(part, "content", None)
    for key in (*before.unsent, *before.parts):
        known = before.parts[key]
        if type(known) is not type(part) or getattr(known, "content", None) != content:
            continue
        if forms.stamped(known, None) == forms.stamped(part, None):
            return key
    return None
