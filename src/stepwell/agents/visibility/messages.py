"""Which messages the model and readers are shown. The stored transcript is always whole.

| Message                                    | Readers | Its own run | Later runs |
|--------------------------------------------|---------|-------------|------------|
| A refused message, and its refusal         | yes     | yes         | no         |
| An answer that is withheld                 | no      | yes         | no         |
| A note in reply to such an answer          | yes     | yes         | no         |
| Other text of a checked agent's replies    | no      | yes         | no         |
| A summary                                  | no      | yes         | yes        |

The agent that is handed a conversation counts as a later run. Of the readers, end users see
less: see `end_users.py`.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from stepwell.agents.context_window.hand_off import last_hand_off
from stepwell.agents.context_window.window import is_summary, renumbered, unsigned
from stepwell.agents.models import Message
from stepwell.agents.runs.cache import RunState

CHECKED = "checked"
"""Marks each reply of an agent that has an answer step. That step passes only an answer's text."""
MISFIT = "misfit"
"""Marks the note that asks for another answer, and the answer too if a custom loop rejected it."""
SENT = "sent"
"""Marks a turn's reply with the record of its input. A loop's may quote what readers do not see."""


class ModelView(NamedTuple):
    messages: list[Message]
    positions: Sequence[int]
    """Each message's position in the stored transcript."""


class Sight(NamedTuple):
    """What decides which messages a run's model is shown, beside those that are withheld."""

    refused: Collection[int]
    own: int
    """The messages from this position are the run's own work."""


def for_reader(message: Message) -> Message:
    """What a reader gets of a message that is not withheld."""
    if (marks := message.marks) and "messages" in marks.get(SENT, ()):
        message = replace(message, marks={key: marks[key] for key in marks if key != SENT})
    if not _is_checked(message):
        return message
    return replace(message, text="" if message.tool_calls else message.text, native=None)


def sight_of(
    run: RunState,
    messages: list[Message],
    *,
    has_guard: bool,
    may_take_over: bool,
    as_later_run: bool,
) -> Sight:
    own = len(messages) if as_later_run else run.first_position + 1
    refused = set(run.refused)
    if may_take_over:
        own = max(own, last_hand_off(messages))
    elif has_guard:  # After a hand-off, the guard is not the one that those messages were due for.
        refused.update(run.unchecked)
    if refused:  # A resumed run gives its message to the guard again.
        refused.discard(run.asked_at)
    return Sight(refused, own)


def for_model(
    messages: list[Message], withheld: Collection[int], refused: Collection[int], own: int
) -> ModelView:
    """What a model gets of a transcript. The messages from position `own` are its own work."""
    if not (withheld or refused or any(map(_is_checked, messages))):
        return ModelView(messages, range(len(messages)))
    shown = dict(_passed(messages[:own], withheld, refused))
    shown.update(enumerate(messages[own:], own))
    positions = list(shown)
    return ModelView([renumbered(each, positions) for each in shown.values()], positions)


def _passed(
    messages: Sequence[Message], withheld: Collection[int], refused: Collection[int]
) -> Iterator[tuple[int, Message]]:
    is_rejected = has_gap = False
    for at, message in enumerate(messages):
        if message.role != "note":
            is_rejected = at in withheld
        # A reply's signature covers its prompt, which had the rejected answers of its run.
        has_gap = is_rejected or (has_gap and message.role != "user")
        if is_summary(message) or not (is_rejected or at in withheld or at in refused):
            yield at, for_reader(unsigned(message) if has_gap else message)


def _is_checked(message: Message) -> bool:
    return message.marks is not None and CHECKED in message.marks
