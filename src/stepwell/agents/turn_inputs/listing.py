"""Listing the messages that a custom loop has sent, which may be any.

A listing begins with how many messages are as in the listing before it. Each further item is a
range of the transcript's positions, or else a message that the transcript lacks. So a message that
a loop sends in every turn is stored once.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stepwell.agents.context_window.window import shortened
from stepwell.agents.models import Message
from stepwell.agents.turn_inputs.record import record_of
from stepwell.errors import InvalidInput
from stepwell.queue import json_text

ABRIDGED = "abridged"
"""Marks what stands for a message that was too large to keep."""

_LONGEST_MESSAGE = 2**18
_MOST_BYTES = 2**22


def listing_of(sent: Sequence[Message], transcript: Sequence[Message]) -> list[Any] | None:
    """Returns None if the listing cannot be stored, which must not cost the turn its reply."""
    kept = 0
    for earlier, message in zip(last_listed(transcript), sent, strict=False):
        if earlier != message and earlier != _abridged(message):
            break
        kept += 1
    positions = defaultdict(list)
    for at, message in enumerate(transcript):
        positions[message.text].append(at)

    items: list[Any] = []
    for message in sent[kept:]:
        span = items[-1] if items and isinstance(items[-1], list) else None
        if span and span[1] < len(transcript) and transcript[span[1]] == message:
            span[1] += 1
            continue
        equal = (at for at in reversed(positions[message.text]) if transcript[at] == message)
        found = next(equal, None)
        items.append(_abridged(message).to_json() if found is None else [found, found + 1])
    try:
        json_text.encode(items, "a turn's messages", _MOST_BYTES)
    except InvalidInput:
        return None
    return [kept, *items]


def last_listed(transcript: Sequence[Message], listing: list[Any] | None = None) -> list[Message]:
    """The messages of `listing`, which follows the transcript, or else of the last one in it."""
    records = filter(None, map(record_of, transcript))
    messages: list[Message] = []
    for kept, *items in filter(None, [*(each.get("messages") for each in records), listing]):
        del messages[kept:]
        for item in items:
            is_span = isinstance(item, list)
            messages += transcript[slice(*item)] if is_span else [Message.from_json(item)]
    return messages


def _abridged(message: Message) -> Message:
    text, files = message.text, message.attachments
    if len(text) + sum(len(file.data or "") for file in files) <= _LONGEST_MESSAGE:
        return replace(message, marks=None)
    if len(text) > _LONGEST_MESSAGE:
        text = shortened(text, _LONGEST_MESSAGE)
    linked = [file for file in files if file.data is None]
    return replace(message, text=text, attachments=linked, marks={ABRIDGED: True})
