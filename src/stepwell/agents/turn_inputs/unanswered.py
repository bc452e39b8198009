"""Keeping the record of a turn that has left no reply to carry it."""

from stepwell.agents.runs.prompt_snapshot import PromptSnapshot
from stepwell.agents.turn_inputs.record import Record
from stepwell.queue import json_text
from stepwell.queue.db.statement import Statement, nothing


def keep(run_id: str, position: int, record: Record, request: PromptSnapshot) -> Statement[None]:
    return Statement(
        "select {schema}.keep_unanswered_turn(%(run)s, %(at)s, %(record)s, %(hash)s, %(body)s)",
        {
            "run": run_id,
            "at": position,
            "record": json_text.dumps(record),
            "hash": request.hash,
            "body": request.body,
        },
        nothing,
    )
