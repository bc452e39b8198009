"""The outcome of a tool call, as a tool message of ours and back.

The message's text is what the model is shown. Its data holds only what the text does not tell, so
a call that simply returned text has none:

| Key            | Meaning                                                                  |
|----------------|--------------------------------------------------------------------------|
| json           | The content is the JSON value that the text spells                       |
| part           | The other fields in which the return part differs from the message       |
| more           | The parts that go with it, such as content for the user's side           |
| failed         | The tools that have used up a retry                                      |
| succeeded      | The tools whose retries start again, unless that is just the one called  |
| excused        | The unavailable tools whose first call, which costs no retry, this was   |
| output_retries | How many of the run's output retries the call used                       |
| usage          | What it added to the run's usage, unless that is one successful call     |
| enqueued       | How it changed the messages of `ctx.enqueue`                             |
| deferred       | It waited for an approval                                                |
| output         | The output that it gave, as the only item of a list                      |
| ends           | That output ends the run, whatever the other calls gave                  |
| failure        | Why the run must fail                                                    |
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pydantic import RootModel
from pydantic_ai.messages import (
    BinaryContent,
    ModelRequestPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.usage import RunUsage

from stepwell.agents import Attachment, Message, Reason, ToolResult
from stepwell.pydantic_ai.agents.storage import forms
from stepwell.pydantic_ai.agents.storage.enqueued import Pairs
from stepwell.pydantic_ai.agents.storage.forms import Json
from stepwell.pydantic_ai.models.history import attachment_of, part_of

_ATTACHED = "$attachment"
_URL_SAFE = str.maketrans("-_", "+/")


class Failure(NamedTuple):
    reason: Reason
    detail: str
    unless_output: Sequence[Any] = ()
    """If another call's output would save the run, the arguments of `OutputRetriesExceeded`."""


@dataclass
class Effects:
    """What a call has done to its run, apart from adding parts to the next request."""

    failed: Sequence[str] = ()
    succeeded: Sequence[str] = ()
    excused: Sequence[str] = ()
    output_retries: int = 0
    usage: RunUsage = field(default_factory=RunUsage)
    enqueued: Pairs = ()
    deferred: bool = False
    output: Sequence[Any] = ()
    ends: bool = False
    failure: Failure | None = None


def result_of(
    parts: Sequence[ModelRequestPart], effects: Effects, cause: Exception | None = None
) -> ToolResult:
    returned, *more = parts
    assert isinstance(returned, ToolReturnPart)
    text = returned.model_response_str(wrap_if_error=False)
    is_error = returned.outcome != "success"
    message = Message("tool", text, (), returned.tool_call_id, returned.tool_name, is_error)
    data = _changed_effects(effects, message)
    if _is_json(returned, text):
        data["json"] = True
        returned = forms.with_content(returned, text)
    elif returned.files and isinstance(returned.content, list | tuple):
        # The model is shown the aliases of fields, which a dump of the part would not keep.
        items = returned.content_items(mode="jsonable", wrap_if_error=False)
        returned = forms.with_content(returned, items)

    files = list(_attachments_in(parts))
    if differing := forms.changes(forms.dump_part(part_of(message)[0]), forms.dump_part(returned)):
        data["part"] = _without_files(differing, files)
    if more:
        data["more"] = _without_files([forms.dump_part(part) for part in more], files)
    return ToolResult(text, files, is_error, cause, forms.as_marks(data))


def parts_of(message: Message) -> list[ModelRequestPart]:
    """The parts of any message that is not the model's."""
    data, files = forms.data_of(message), message.attachments
    more = forms.load_parts(_with_files(data["more"], files)) if "more" in data else []
    if message.role != "tool":
        return more or part_of(message)
    [part] = part_of(replace(message, attachments=()) if data else message)
    if "part" in data:
        whole = forms.changed(forms.dump_part(part), _with_files(data["part"], files))
        [part] = forms.load_parts([whole])
    if data.get("json"):
        part = forms.with_content(part, _value_of(message.text))
    return [part, *more]


def effects_of(message: Message) -> Effects:
    data = {**_usual_effects(message), **forms.data_of(message)}
    return Effects(
        data.get("failed", ()),
        data["succeeded"],
        data.get("excused", ()),
        data.get("output_retries", 0),
        forms.load_usage(data["usage"]),
        data.get("enqueued", ()),
        data.get("deferred", False),
        data.get("output", ()),
        data.get("ends", False),
        Failure(*data["failure"]) if "failure" in data else None,
    )


def _usual_effects(message: Message) -> Json:
    if message.is_error:
        return {"succeeded": [], "usage": {}}
    return {"succeeded": [message.tool_name], "usage": {"tool_calls": 1}}


def _changed_effects(effects: Effects, message: Message) -> Json:
    actual = {"succeeded": sorted(effects.succeeded), "usage": forms.dump_usage(effects.usage)}
    others = {
        "failed": sorted(effects.failed),
        "excused": sorted(effects.excused),
        "output_retries": effects.output_retries,
        "enqueued": list(effects.enqueued),
        "deferred": effects.deferred,
        "output": list(effects.output),
        "ends": effects.ends,
        "failure": effects.failure and list(effects.failure),
    }
    kept = {key: value for key, value in others.items() if value}
    return forms.changes(_usual_effects(message), actual) | kept


def _is_json(part: ToolReturnPart, text: str) -> bool:
    """Whether the model would be shown the same, were the content read from the text."""
    if type(part) is not ToolReturnPart or isinstance(part.content, str) or part.files:
        return False  # A subclass, such as that of a tool search, has a type for its content.
    with suppress(ValueError):
        read = forms.with_content(part, _value_of(text))
        return read.model_response_str(wrap_if_error=False) == text
    return False


def _value_of(text: str) -> object:
    """A date, say, is shown in quotes, and so must not come back as a plain string."""
    value = json.loads(text)
    return RootModel[str](value) if isinstance(value, str) else value


def _attachments_in(parts: Sequence[ModelRequestPart]) -> Iterator[Attachment]:
    for part in parts:
        items: Sequence[object] = ()
        if isinstance(part, ToolReturnPart):
            items = part.files
        elif isinstance(part, UserPromptPart) and not isinstance(part.content, str):
            items = part.content
        for item in items:
            if isinstance(item, BinaryContent) and (attachment := attachment_of(item)):
                yield attachment


def _without_files(value: Any, files: Sequence[Attachment]) -> Any:
    """Replace the bytes of each file that the message holds by the file's index."""
    if isinstance(value, list) and files:
        return [_without_files(item, files) for item in value]
    if not (isinstance(value, dict) and files):
        return value
    if value.get("kind") == "binary" and isinstance(data := value.get("data"), str):
        data = data.translate(_URL_SAFE)
        for index, file in enumerate(files):
            if file.data == data:
                return {**value, "data": {_ATTACHED: index}}
    return {key: _without_files(item, files) for key, item in value.items()}


def _with_files(value: Any, files: Sequence[Attachment]) -> Any:
    if isinstance(value, list) and files:
        return [_with_files(item, files) for item in value]
    if not (isinstance(value, dict) and files):
        return value
    if _ATTACHED in value:
        return files[value[_ATTACHED]].data
    return {key: _with_files(item, files) for key, item in value.items()}
