"""Arguments that an approver changed: how they are checked, and how the call's result carries them.

The reply that made the call is never rewritten, since providers sign it. The edit is a mark on the
result, which only a model is shown as text.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stepwell.agents.models import Message, ToolCall, ToolSpec
from stepwell.agents.models.schemas.validation import check_arguments
from stepwell.agents.runs.prompt_snapshot import read_snapshot
from stepwell.errors import InvalidInput
from stepwell.queue import checks, json_text
from stepwell.queue.db.statement import Statement
from stepwell.runtime.connections.database import Database

_MARK = "edited_arguments"


async def checked_edit(
    database: Database, approval_id: str, agent: str | None, changes: Mapping[str, Any]
) -> str | None:
    """Lay `changes` over the model's arguments, and return the whole as JSON, or raise.

    Returns None if nothing is changed, or if there is no such open approval. The schema comes from
    the run's prompt snapshot, so this process need not define the tool.
    """
    if not isinstance(changes, Mapping):
        raise InvalidInput(f"arguments must be a dict, not {type(changes).__name__}")
    given = json.loads(json_text.encode(dict(changes), "arguments"))
    statement = Statement(
        "select * from {schema}.call_to_edit(%(id)s, %(agent)s)",
        {"id": approval_id, "agent": agent},
        lambda rows: rows[0],
    )
    tool, asked_text, snapshot = await database.run(statement)
    if tool is None:
        return None
    asked = json.loads(asked_text)
    changed = {k: v for k, v in given.items() if k not in asked or not _is_same(asked[k], v)}
    if not changed:
        return None
    edited = {**asked, **changed}
    text = json_text.encode(edited, "arguments")
    # There is no snapshot if the call's job has just been cancelled. Nothing will run then. And a
    # custom loop may offer a tool only in a later turn: the loop alone checks its arguments.
    specs = () if snapshot is None else read_snapshot(snapshot).request.tools
    if spec := next((each for each in specs if each.name == tool), None):
        _check(spec, edited, asked, changed)
    return text


def _check(
    spec: ToolSpec, edited: Mapping[str, Any], asked: Mapping[str, Any], changed: Mapping[str, Any]
) -> None:
    # Where the schema allows any name, it would allow that of a bound keyword or of the context.
    known = {*spec.parameters.get("properties", ()), *asked}
    if not known:
        raise InvalidInput(f"{spec.name} takes no arguments")
    for name in changed:
        checks.one_of(f"argument of {spec.name}", name, known)
    # The tool has accepted the model's values, and it may be more lenient than its schema.
    check_arguments(spec, edited, accepted=asked.keys() - changed.keys(), with_formats=True)


def _is_same(one: object, other: object) -> bool:
    """Python's own comparison takes true for 1."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def marks_of_edit(edited: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """The marks for the result of a call. `cancelled_result` writes the same in SQL."""
    return None if edited is None else {_MARK: edited}


def is_edited(result: Message) -> bool:
    return result.marks is not None and _MARK in result.marks


def arguments_used(call: ToolCall, result: Message) -> Mapping[str, Any]:
    used: Mapping[str, Any] = (result.marks or {}).get(_MARK, call.arguments)
    return used


def with_edit_told(result: Message) -> Message:
    """The result as a model is shown it."""
    if not (result.marks and is_edited(result)):
        return result
    notice = (
        "The person who approved this call changed its arguments to "
        f"{json_text.dumps(result.marks[_MARK])}. This is the result of the changed call:"
    )
    return replace(result, text=f"{notice}\n{result.text}")
