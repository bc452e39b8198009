"""The order of a reply's tool calls: batches of calls that run together, one after another.

A reply with several batches is marked with them. The job `AGENT.next_calls` runs after each batch,
and enqueues those calls of the next one that have no result yet.
"""

import json
from collections.abc import Collection, Iterable
from typing import Any

from stepwell.agents.models import Message
from stepwell.agents.runs.call_order import batches_in
from stepwell.agents.steps.state import StepState
from stepwell.agents.steps.waiting import TRANSIENT_ERRORS, TRY_LATER
from stepwell.queue.db.statement import Statement, scalar
from stepwell.queue.jobs.returns import Snooze


def batches_of(calls: Iterable[int], alone: Collection[int]) -> list[list[int]]:
    """Put the indexes of calls into batches, in order. Each of `alone` has a batch to itself."""
    batches: list[list[int]] = []
    for call in calls:
        if not batches or call in alone or batches[-1][-1] in alone:
            batches.append([])
        batches[-1].append(call)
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


async def store_left_value(step: StepState, value_json: str) -> None:
    """Keep a value with the reply, for the job that takes this step's call up in a later batch."""
    statement = Statement(
        "update {schema}.messages"
        " set left_with = coalesce(left_with, jsonb_build_object())"
        " || jsonb_build_object(%(call)s::text, %(value)s::text)"
        " where conversation_id = %(id)s and position = %(reply)s"
        # An erased conversation's id may be in use again.
        " and exists (select from {schema}.runs where id = %(run)s and state = 'running')",
        {**_place_of_call(step), "run": step.run.id, "value": value_json},
        lambda rows: None,
    )
    await step.database.run(statement)


async def left_value(step: StepState) -> Any:
    statement: Statement[str | None] = Statement(
        "select (select left_with ->> %(call)s::text from {schema}.messages"
        " where conversation_id = %(id)s and position = %(reply)s)",
        _place_of_call(step),
        scalar,
    )
    text = await step.database.run(statement)
    return None if text is None else json.loads(text)


def was_left(step: StepState) -> bool:
    return any(step.call in batch for batch in batches_in(step.last_reply)[: step.batch or 0])


def _place_of_call(step: StepState) -> dict[str, Any]:
    return {"id": step.run.conversation_id, "reply": step.at - 1, "call": str(step.call)}
