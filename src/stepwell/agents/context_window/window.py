"""The part of a transcript that a model is shown. The transcript itself only ever grows."""

import sys
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from stepwell.agents.approvals.edits import is_edited, with_edit_told
from stepwell.agents.models import Message
from stepwell.agents.models.http.normalize import as_text

_HEADING = "A summary of the earlier part of this conversation:\n\n"


class SummaryPlace(NamedTuple):
    position: int
    covers: int
    """The summary replaces the messages before this position."""


def summary_note(text: str, summary: SummaryPlace, marks: Mapping[str, Any]) -> Message:
    return Message("note", _HEADING + text, marks={**marks, "summary": list(summary)})


def is_summary(message: Message) -> bool:
    return message.role == "note" and "summary" in (message.marks or ())


def renumbered(message: Message, positions: Sequence[int]) -> Message:
    """Give a summary its place among the messages that are left at these positions."""
    if not (is_summary(message) and message.marks):
        return message
    place = [bisect_left(positions, at) for at in message.marks["summary"]]
    return replace(message, marks={**message.marks, "summary": place})


def last_summary(messages: Sequence[Message]) -> SummaryPlace | None:
    """Find the latest summary. Returns None if there is none, or if it has changed position.

    A summary changes position when a step passes the model only some of the messages.
    """
    for at in range(len(messages) - 1, 0, -1):
        if is_summary(note := messages[at]) and note.marks:
            summary = SummaryPlace(*note.marks["summary"])
            return summary if summary.position == at else None
    return None


def window(messages: Sequence[Message], max_result_length: int | None) -> Sequence[Message]:
    longest = max_result_length or sys.maxsize
    if not [
        each
        for each in messages
        if each.role == "note"
        or len(each.text) > longest
        or (each.role == "tool" and (each.attachments or is_edited(each)))
    ]:
        return messages
    if summary := last_summary(messages):
        messages = _after(summary, messages)
    return [capped(each, longest) for each in messages]


def capped(message: Message, max_result_length: int | None) -> Message:
    """Cut a tool's result to length. What an approver changed is told in full, beside it."""
    if message.role != "tool":
        return message
    if message.attachments:
        message = _with_text_files_joined(message)
    if max_result_length and len(message.text) > max_result_length:
        message = replace(message, text=shortened(message.text, max_result_length))
    return with_edit_told(message)


def _with_text_files_joined(result: Message) -> Message:
    """Only a result that end users see is stored with its text files apart."""
    texts = [as_text(file) for file in result.attachments]
    if not any(texts):
        return result
    others = [file for file, text in zip(result.attachments, texts, strict=True) if text is None]
    return replace(
        result, text="\n\n".join([result.text, *filter(None, texts)]), attachments=others
    )


def shortened(text: str, length: int) -> str:
    """Cut the middle out of `text`, since a total or an error tends to be at the start or end."""
    tail = length // 4
    notice = f"\n[... {len(text) - length:,} of {len(text):,} characters are left out ...]\n"
    return text[: length - tail] + notice + text[len(text) - tail :]


def _after(summary: SummaryPlace, messages: Sequence[Message]) -> list[Message]:
    kept = messages[summary.covers : summary.position]
    shown = [messages[summary.position]]
    # The kept messages work on an earlier user message, so that message is shown too.
    if not kept or kept[0].role != "user":
        shown += [each for each in messages[: summary.covers] if each.role == "user"][-1:]
    shown += [unsigned(each) for each in kept if not is_summary(each)]
    return [*shown, *messages[summary.position + 1 :]]


def unsigned(message: Message) -> Message:
    """Drop Anthropic's thinking: its signature covers the earlier prompt, which has changed."""
    if (native := message.native) is None:
        return message
    bound = native.provider.startswith("anthropic@") or native.blocks.get("bound_to_history")
    return replace(message, native=None) if bound else message
