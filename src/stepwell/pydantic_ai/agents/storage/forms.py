"""Pydantic AI's messages, parts and usage as JSON, in which a field that is None is left out."""

import json
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeAlias, TypeVar

from pydantic import TypeAdapter
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRequestPart,
)
from pydantic_ai.usage import RequestUsage, RunUsage

from stepwell.agents import Message

Json: TypeAlias = dict[str, Any]
T = TypeVar("T")

_KEY = "loop"
_RUN_USAGE = TypeAdapter(RunUsage)
_REQUEST_USAGE = TypeAdapter(RequestUsage)


def data_of(message: Message) -> Json:
    """What a durable agent has kept with a message. It is shared, and must not be changed."""
    return (message.marks or {}).get(_KEY) or {}


def as_marks(data: Json) -> Json | None:
    return {_KEY: data} if data else None


def changes(base: Mapping[str, Any], actual: Mapping[str, Any]) -> Json:
    """What `changed` needs to make `actual` of `base`."""
    keys = {**base, **actual}
    return {key: actual.get(key) for key in keys if actual.get(key) != base.get(key)}


def changed(base: Mapping[str, Any], by: Mapping[str, Any]) -> Json:
    return {key: value for key, value in {**base, **by}.items() if value is not None}


def dump_message(message: ModelMessage) -> Json:
    [dumped] = ModelMessagesTypeAdapter.dump_python([message], mode="json")
    parts = [changed({}, part) for part in dumped["parts"]]
    return changed(dumped, {"parts": parts})


def load_message(stored: Json) -> ModelMessage:
    parts = [_with_none_kept(part) for part in stored.get("parts", ())]
    # Through text, so that the result shares nothing with the node's cache of the transcript.
    [message] = ModelMessagesTypeAdapter.validate_json(json.dumps([{**stored, "parts": parts}]))
    return message


def dump_part(part: ModelRequestPart) -> Json:
    """Without its time, since a part is given the time of its request."""
    return changed(dump_message(ModelRequest([part]))["parts"][0], {"timestamp": None})


def load_parts(stored: Sequence[Json]) -> list[ModelRequestPart]:
    request = load_message({"kind": "request", "parts": stored})
    assert isinstance(request, ModelRequest)
    return list(request.parts)


def dump_usage(usage: RunUsage | RequestUsage) -> Json:
    if isinstance(usage, RunUsage):
        dumped = _RUN_USAGE.dump_python(usage, mode="json")
    else:
        dumped = _REQUEST_USAGE.dump_python(usage, mode="json")
    return {key: value for key, value in dumped.items() if value}


def load_usage(stored: Json) -> RunUsage:
    return _RUN_USAGE.validate_json(json.dumps(stored))


def stamped(part: T, time: datetime | None) -> T:
    """A copy with this time, if it is the kind of part that has one."""
    part = copy(part)
    if hasattr(part, "timestamp"):
        part.timestamp = time
    return part


def with_content(part: T, content: object) -> T:
    return replace(part, content=content)  # type: ignore[type-var]


def _with_none_kept(part: Json) -> Json:
    return {"content": None, **part} if part["part_kind"].endswith("-return") else part
