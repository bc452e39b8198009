"""The mark on a reply that says in which batches its calls run."""

from collections.abc import Sequence
from typing import Any

from stepwell.agents.models import Message

_MARK = "batches"

Batches = Sequence[Sequence[int]]
"""Each batch holds the indexes of its calls in their reply."""


def marks_of_batches(batches: Batches) -> dict[str, Any]:
    return {_MARK: [list(batch) for batch in batches]} if len(batches) > 1 else {}


def batches_in(reply: Message) -> Batches:
    batches: Batches = (reply.marks or {}).get(_MARK) or [range(len(reply.tool_calls))]
    return batches


def is_out_of_order(reply: Message) -> bool:
    """Whether a call may have to wait for one that comes after it in the reply."""
    latest = -1
    for batch in batches_in(reply):
        if any(call < latest for call in batch):
            return True
        latest = max([latest, *batch])
    return False
