"""The order of a reply's tool calls: batches of calls that run together, one after another.

A reply with several batches is marked with them. The job `AGENT.next_calls` runs after each batch,
and enqueues those calls of the next one that have no result yet.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from stepwell.agents.models import Message
from stepwell.agents.steps.state import StepState
from stepwell.agents.steps.waiting import TRANSIENT_ERRORS, TRY_LATER
from stepwell.queue.db.statement import Statement
from stepwell.queue.jobs.returns import Snooze

_MARK = "batches"

Batches = Sequence[Sequence[int]]
"""Each batch holds the indexes of its calls in their reply."""


def batches_of(calls: Iterable[int], alone: Collection[int]) -> list[list[int]]:
    """Put the indexes of calls into batches, in order. Each of `alone` has a batch to itself."""
    batches: list[list[int]] = []
    for call in calls:
        if not batches or call in alone or batches[-1][-1] in alone:
            batches.append([])
        batches[-1].append(call)
    return batches


def marks_of_batches(batches: Batches) -> dict[str, Any]:
    return {_MARK: [list(batch) for batch in batches]} if len(batches) > 1 else {}


def batches_in(reply: Message) -> Batches:
    batches: Batches = (reply.marks or {}).get(_MARK) or [range(len(reply.tool_calls))]
    return batches


def start_calls(step: StepState) -> None:
    """Start the first batch of the reply that the step has appended."""
    first, *later = batches_in(step.last_reply)
    step.go_to_calls(first, 0 if later else None)


async def start_next_calls(step: StepState, _: object = None) -> Snooze | None:
    """This never ends the run, since some calls have no result yet."""
    assert step.batch is not None
    try:
        answered = await results_so_far(step)
    except TRANSIENT_ERRORS:
        return TRY_LATER
    for number, batch in enumerate(batches_in(step.last_reply)):
        if number >= step.batch and (calls := [each for each in batch if each not in answered]):
            step.go_to_calls(calls, number)
            return None
    step.leave_calls()
    return None


async def results_so_far(step: StepState) -> dict[int, Message]:
    """The committed results of the last reply's calls, by the index of the call."""
    statement = Statement(
        "select position - %(at)s, body from {schema}.messages"
        " where conversation_id = %(id)s and position >= %(at)s and position < %(end)s",
        {"id": step.run.conversation_id, "at": step.at, "end": step.at + len(step.tool_calls())},
        lambda rows: {index: Message.from_json(body) for index, body in rows},
    )
    return await step.database.run(statement)
