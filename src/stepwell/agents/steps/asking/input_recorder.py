"""Recording what the turn of one attempt sends to its model."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg

from stepwell.agents.models import Message, Request
from stepwell.agents.runs.prompt_snapshot import snapshot_of
from stepwell.agents.steps.place import StepPlace
from stepwell.agents.turn_inputs import unanswered
from stepwell.agents.turn_inputs.listing import listing_of
from stepwell.agents.turn_inputs.record import HASH_LENGTH, Record, last_record, record_of
from stepwell.errors import DatabaseUnavailable
from stepwell.runtime.connections.database import Database


class InputRecorder:
    """It begins the record. The `ModelCaller` adds what it does to the messages, and the reply."""

    def __init__(self, step: StepPlace, messages: Sequence[Message], request: Request) -> None:
        self._run_id, self._at = step.run.id, step.at
        stored = step.run.transcript.messages[: step.at]
        is_usual = step.has_snapshot and request == step.snapshot.request
        self._request = step.snapshot if is_usual else snapshot_of(request)
        self.record: Record = {"setup": self._request.hash[:HASH_LENGTH]}
        self._is_stored = is_usual or last_record(stored).get("setup") == self.record["setup"]
        if step.agent.may_take_over:
            self.record["agent"] = step.agent.name
        if step.agent.loop is not None:
            self.record["messages"] = listing_of(messages, stored)
        elif messages != stored:
            sight = step.sight(step.messages())
            self.record.update(own=sight.own, refused=sorted(sight.refused))

    def for_commit(self) -> dict[str, Any]:
        """The request, unless the conversation has it already."""
        request = self._request
        return {} if self._is_stored else {"request_hash": request.hash, "request": request.body}

    async def keep_unless_among(self, replies: Sequence[Message], database: Database) -> None:
        """Store the record by itself if no reply carries it. The turn matters more than that."""
        if "model" in self.record and not any(record_of(each) is self.record for each in replies):
            with suppress(psycopg.Error, DatabaseUnavailable):
                await database.run(
                    unanswered.keep(self._run_id, self._at, self.record, self._request)
                )
