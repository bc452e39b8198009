"""What one attempt at a step has used, and when that is stored.

A turn commits its usage with its reply, right after the call. Any other step may still fail, snooze
or be killed, so each of its calls is stored at once. What cannot be stored then goes with the
step's outcome, since an outage or a lock must not lose the reply. A call counts whatever that
outcome is, so it goes to the backlog as well, as does an entry that misses its commit.
"""

import time
import uuid
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import psycopg

from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.agents.ledger.backlog import Backlog
from stepwell.agents.ledger.entries import LedgerEntry, enter
from stepwell.agents.models import Usage
from stepwell.agents.runs import model_calls, store
from stepwell.agents.runs.model_calls import Caller, ModelCall
from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db.statement import Statement
from stepwell.runtime.connections.database import Database
from stepwell.runtime.job import Job


def _step_name(agent: AgentDefinition, worker: str) -> str:
    """The name of the step or tool that a worker runs: "guard" for "AGENT.step.guard"."""
    if worker == agent.jobs.start.worker:
        worker = (agent.message_step or agent.jobs.turn).worker
    role = worker.removeprefix(f"{agent.name}.")
    # A toolset's name may stand before the tool's. A step's name may have dots of its own.
    return role.split(".", 2 if role.startswith("tool.") else 1)[-1]


class UsageLog:
    def __init__(
        self,
        database: Database,
        backlog: Backlog,
        job: Job,
        agent: AgentDefinition,
        run_id: str,
        position: int,
    ) -> None:
        self._database = database
        self.backlog = backlog
        self.began = time.monotonic()
        self._job = job
        self._run_id = run_id
        self._agent = agent
        self._position = position
        self._uncounted: Usage | None = None
        self._unstored: list[ModelCall] = []
        self._turn: ModelCall | None = None
        self._entries: Sequence[LedgerEntry] = ()

    @cached_property
    def caller(self) -> Caller:
        return Caller(str(uuid.uuid4()), _step_name(self._agent, self._job.worker), self._position)

    def count_children(self, usage: Usage) -> None:
        """Have the transition add the usage of child runs to the run's."""
        self._uncounted = usage if self._uncounted is None else self._uncounted + usage

    def count_turn(self, call: ModelCall, entries: Sequence[LedgerEntry]) -> None:
        if self._turn is not None:  # A loop has asked again, and keeps only the last reply.
            self._unstored.append(self._turn)
        self._turn = call
        if self._job.interrupted:
            self.backlog.add(entries)
        elif entries:
            self._entries = [*self._entries, *entries]
            self._job._unless_completed = partial(self.backlog.add, self._entries)

    async def store(self, call: ModelCall, entries: Sequence[LedgerEntry]) -> None:
        rows = model_calls.rows(self.caller, [call])
        is_stored = False
        try:
            is_stored = await self._write(model_calls.store(self._run_id, rows, entries), entries)
        finally:
            if not is_stored:
                self._unstored.append(call)
                self.backlog.start(self.backlog.write(model_calls.store(self._run_id, rows)))

    async def enter(self, entries: Sequence[LedgerEntry]) -> None:
        """For a call that only the ledger has, since the run shows no step for it."""
        if entries:
            await self._write(enter(entries), entries)

    def for_commit(self, *, has_messages: bool = False) -> dict[str, Any]:
        """What is left to store. A turn that left no message is one of the `calls`."""
        fields: dict[str, Any] = {}
        usage, calls = self._uncounted, self._unstored
        if (turn := self._turn) is not None and has_messages:
            usage = turn.usage if usage is None else usage + turn.usage
        elif turn is not None:
            calls = [*calls, turn._replace(failed=True)]
        if usage is not None:
            fields["usage"] = store.usage_row(usage)
        if calls:
            fields["calls"] = model_calls.rows(self.caller, calls)
        if self._entries:
            fields["entries"] = self._entries
        return fields

    async def _write(self, statement: Statement[None], entries: Sequence[LedgerEntry]) -> bool:
        """Returns False if the database has failed. The entries are then written later."""
        try:
            await self._database.run(statement)
        except BaseException as error:
            self.backlog.add(entries)
            if not isinstance(error, psycopg.Error | DatabaseUnavailable):
                raise
            return False
        return True
