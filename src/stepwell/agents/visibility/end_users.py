"""What an end user is shown. Each value is built anew from named fields, so a new field is hidden.

This narrows what `for_reader` leaves of the messages that are not withheld.
"""

from collections.abc import Sequence
from typing import Literal

from stepwell.agents.approvals.approval import Approval
from stepwell.agents.approvals.edits import arguments_used, is_edited
from stepwell.agents.models import Attachment, FileReference, Message, ToolCall
from stepwell.agents.runs.call_order import is_out_of_order
from stepwell.agents.runs.store import RunSummary
from stepwell.agents.visibility.labels import without_labels
from stepwell.agents.visibility.reasoning import SECTIONS, answer_in

Audience = Literal["operator", "user"]
"""Who reads: the program and its staff, or the end user whom the agent talks to."""
CallView = Literal["nothing", "name", "arguments", "all"]
"""How much end users see of a tool call. "all" includes the result."""

CALLS = "shown"
"""Marks a reply with the `CallView` of each of its calls, since readers may lack the agent."""
NOT_FOR_USERS = "not_for_users"
"""Marks a partial reply that may hold anything, or a result that holds a note.

The SQL function `keep_draft` sets it too.
"""
SHOWN_AS = "shown_as"
"""Marks a reply of an agent that has an output type with the text that stands in for its own."""
SENT_AS = "sent_as"
"""Marks a user's message with the id that the user's client gave it."""
OUT_OF_ORDER = "out_of_order"
"""Marks what users get of a reply in which a call may wait for a later one. It is not stored."""

WAITS_FOR_CAP = "A usage limit has been reached. The answer will go on once the limit allows it."

_AT_A_LIMIT = ("budget", "cap")


def user_message(message: Message, message_id: str, place: str) -> Message:
    """What the user wrote. `place` begins the references of its files."""
    message_id = (message.marks or {}).get(SENT_AS, message_id)
    return Message("user", message.text, id=message_id, files=_files(message.attachments, place))


def reply(message: Message, message_id: str) -> Message | None:
    if NOT_FOR_USERS in (marks := message.marks or {}):
        return None
    calls = [
        ToolCall(call.name, call.arguments if view in ("arguments", "all") else {}, call.id)
        for index, call in enumerate(message.tool_calls)
        if (view := _view_of(message, index)) != "nothing"
    ]
    text = marks[SHOWN_AS] if SHOWN_AS in marks else answer_in(message)
    if not (text or calls):
        return None
    order = {OUT_OF_ORDER: True} if is_out_of_order(message) else None
    return Message("assistant", text, calls, partial=message.partial, id=message_id, marks=order)


def result(
    message: Message, caller: Message, index: int, message_id: str, place: str
) -> Message | None:
    """The result of the call at `index` in the reply `caller`. An error's text is never shown."""
    if (view := _view_of(caller, index)) == "nothing":
        return None
    call, marks = caller.tool_calls[index], message.marks or {}
    is_shown = view == "all" and not message.is_error and NOT_FOR_USERS not in marks
    return Message(
        "tool",
        _result_text(message) if is_shown else "",
        call_id=call.id,
        tool_name=call.name,
        is_error=message.is_error,
        id=message_id,
        files=_files(message.attachments, place) if is_shown else (),
    )


def shows_result(caller: Message, index: int) -> bool:
    return _view_of(caller, index) == "all"


def edited_call(message: Message, caller: Message, index: int) -> ToolCall | None:
    """The call that has this result, if an approver changed arguments that users see."""
    if not is_edited(message) or _view_of(caller, index) not in ("arguments", "all"):
        return None
    call = caller.tool_calls[index]
    return ToolCall(call.name, dict(arguments_used(call, message)), call.id)


def approval(whole: Approval, run: RunSummary) -> Approval:
    """A cancel supersedes an approval as a message does, so `reason` tells the two apart."""
    is_stopped = whole.state == "superseded" and run.state == "cancelled"
    is_theirs = whole.approver == "user"
    return Approval(
        id=whole.id,
        conversation_id=whole.conversation_id,
        run_id=whole.run_id,
        agent="",
        tool=whole.tool,
        arguments=(whole.edited_arguments or whole.arguments) if is_theirs else {},
        state=whole.state,
        by=None,
        reason="stopped" if is_stopped else None,
        created_at=whole.created_at,
        expires_at=whole.expires_at if is_theirs else None,
        decided_at=whole.decided_at,
        approver=whole.approver,
        call_id=whole.call_id,
        details=whole.details if is_theirs else None,
    )


def ending(summary: RunSummary) -> str:
    if summary.state == "cancelled":
        return "The answer was stopped."
    if summary.state != "failed":
        return ""
    if summary.reason in _AT_A_LIMIT:
        return "A usage limit has been reached."
    return "Something went wrong, so there is no answer."


def _view_of(caller: Message, index: int) -> CallView:
    """A reply of an earlier release has no mark, and its calls may name anything."""
    views: Sequence[CallView] = (caller.marks or {}).get(CALLS, ())
    return views[index] if index < len(views) else "nothing"


def _result_text(message: Message) -> str:
    is_an_answer = SECTIONS in (message.marks or ())  # A sub-agent's.
    return answer_in(message) if is_an_answer else without_labels(message.text, message.attachments)


def _files(attachments: Sequence[Attachment], place: str) -> tuple[FileReference, ...]:
    return tuple(
        FileReference(file.filename, file.media_type, file.size, f"{place}-{index}")
        if file.url is None
        else FileReference(file.filename, file.media_type, None, None)
        for index, file in enumerate(attachments)
    )
