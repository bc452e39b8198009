"""The messages that `ctx.enqueue` has left for a later step.

A turn stores them all, as pairs of an id and a message. A call stores only the pairs that it has
added or changed, and pairs the id of a message that it has removed with None.
"""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from pydantic_ai import AgentRun

from stepwell.pydantic_ai.agents.storage import forms

Pairs: TypeAlias = Sequence[Sequence[Any]]


def dump_queue(run: AgentRun[Any, Any]) -> Pairs:
    return [
        [
            each.enqueue_id,
            {
                "messages": list(map(forms.dump_message, each.messages)),
                "priority": each.priority,
                "placement": each.placement,
            },
        ]
        for each in run.pending_messages
    ]


def changes_to_queue(run: AgentRun[Any, Any], before: Pairs) -> Pairs:
    changes = forms.changes(_by_id(before), _by_id(dump_queue(run)))
    return [list(pair) for pair in changes.items()]


def restore_queue(run: AgentRun[Any, Any], stored: Pairs, changes: Iterable[Pairs]) -> None:
    queue = _by_id(stored)
    for each in changes:
        queue = forms.changed(queue, _by_id(each))
    for enqueue_id, pending in queue.items():
        messages = map(forms.load_message, pending["messages"])
        if run.enqueue(*messages, priority=pending["priority"], placement=pending["placement"]):
            run.pending_messages[-1].enqueue_id = enqueue_id


def _by_id(pairs: Pairs) -> dict[str, Any]:
    return {pair[0]: pair[1] for pair in pairs}
