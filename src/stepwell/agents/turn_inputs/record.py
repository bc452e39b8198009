"""The record of a turn's input, which its reply carries as a mark. It is stored data.

It copies nothing that is stored already, and leaves out each key that made no difference.

| Key           | Meaning                                                                         |
|---------------|---------------------------------------------------------------------------------|
| setup         | The start of the hash of the request's row in `setups`                          |
| own, refused  | What `for_model` was given                                                      |
| agent         | The agent that took the turn, if it is one that can be handed a conversation    |
| cut           | What `window` was given as the most characters of a result                      |
| without       | The positions whose attachments were left out                                   |
| messages      | In place of those, what a custom loop sent: see `listing.py`                    |
| appended      | How many messages a custom loop's turn put before its reply                     |
| model, ms     | The model that answered or was asked, and how long that took                    |
| dollars       | What the call cost, if the reply's own marks do not say                         |
"""

from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

from stepwell.agents.context_window.hand_off import as_taken_over
from stepwell.agents.context_window.window import window
from stepwell.agents.models import Message
from stepwell.agents.visibility.attachments import without_attachments
from stepwell.agents.visibility.messages import SENT, for_model

HASH_LENGTH = 12
"""It has only to tell apart the requests of one conversation."""

Record: TypeAlias = dict[str, Any]


def record_of(message: Message) -> Record | None:
    return message.marks.get(SENT) if message.marks and message.role == "assistant" else None


def last_record(transcript: Sequence[Message]) -> Record:
    return next(filter(None, map(record_of, reversed(transcript))), {})


def rebuilt(record: Record, before: list[Message], withheld: Collection[int]) -> Sequence[Message]:
    """What the built-in loop sent. These are the stages of `ModelCaller.ask`, in its order."""
    messages: Sequence[Message] = before
    if "own" in record:
        messages = for_model(before, withheld, record["refused"], record["own"]).messages
    if "agent" in record:
        messages = as_taken_over(messages)
    messages = window(messages, record.get("cut"))
    return without_attachments(messages, before, record.get("without", ()))
