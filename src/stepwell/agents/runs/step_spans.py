"""Where the spans of a run's jobs go, and the spans that a job's own attempts cannot record."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from stepwell.agents import ids
from stepwell.agents.models import Message
from stepwell.agents.runs.cache import RunCache
from stepwell.agents.runs.edited_calls import edited_arguments
from stepwell.queue.db.statement import Statement
from stepwell.queue.jobs.job_error import Ended
from stepwell.queue.lifecycle.claim import Claim
from stepwell.runtime.connections.database import Database
from stepwell.telemetry import propagation, providers, tool_calls
from stepwell.telemetry.attempt_context import Notes
from stepwell.telemetry.jobs import Placement, job_attributes
from stepwell.telemetry.waits import DatabaseClock, Queued


class _EndedJob(NamedTuple):
    queue: str
    created_at: datetime
    wait_began_at: datetime
    wait_reason: str | None
    due_at: datetime
    finished_at: datetime


class StepSpans:
    """The `place_span` functions of one agent's workers."""

    def __init__(self, agent: str, database: Database, runs: RunCache) -> None:
        self._agent = agent
        self._database = database
        self._runs = runs

    async def of_step(
        self, in_run: Placement, claim: Claim, arguments: Mapping[str, Any], clock: DatabaseClock
    ) -> Placement:
        """Put an attempt at a tool call under the call's span, which its completion records."""
        if claim.worker == f"{self._agent}.start":  # It runs the message step, if there is one.
            return in_run._replace(name=(arguments.get("input") or {}).get("step", in_run.name))
        if arguments.get("call") is None or claim.created_at is None:
            return in_run
        began = clock(claim.created_at)
        call = self._call(claim.id, claim.worker, arguments["run"], claim, in_run, began)

        def on_close(outcome: str, notes: Notes, ended: int) -> None:
            if outcome == "completed":
                call.record(notes, ended)

        return Placement(in_run.name, call.own_span or in_run.parent, on_close)

    async def of_follow_up(
        self, in_run: Placement, claim: Claim, arguments: Mapping[str, Any], clock: DatabaseClock
    ) -> Placement:
        """Record the wait in which a job was cancelled, and the span of a call that failed."""
        ended: Ended = arguments["ended"]
        if "run" not in ended.args or (job := await self._database.run(_read(ended.id))) is None:
            return in_run
        finished, parent = clock(job.finished_at), in_run.parent
        queued = Queued(clock(job.wait_began_at), job.wait_reason, clock(job.due_at), finished)
        call, notes = None, tool_calls.failed(ended.error.type, ended.error.message)
        if "call" in ended.args:
            began = clock(job.created_at)
            call = self._call(ended.id, ended.worker, ended.args["run"], claim, in_run, began)
            parent = call.own_span or parent
            notes |= await self._described(ended.id, ended.args)

        def on_close(outcome: str, _notes: Notes, _ended: int) -> None:
            if outcome != "completed":
                return
            if parent is not None:
                attributes = job_attributes(ended.id, job.queue, ended.worker, claim.partition)
                queued.record(propagation.to_context(parent), attributes)
            if call is not None:
                call.record(notes, finished)

        return in_run._replace(on_close=on_close)

    def _call(
        self, job_id: int, worker: str, run_id: str, claim: Claim, in_run: Placement, began: int
    ) -> tool_calls.ToolCallSpan:
        return tool_calls.ToolCallSpan(
            # A name that the model made up is in no worker's name, and shows as "unknown_tool".
            worker.rpartition(".")[2],
            self._agent,
            ids.conversation_of(run_id),
            claim.partition,
            in_run.parent,
            tool_calls.span_of(in_run.parent, job_id),
            began,
            providers.current(),
        )

    async def _described(self, job_id: int, args: Mapping[str, Any]) -> Notes:
        """The call that a job was to answer. It is empty if the conversation was deleted."""
        run, at = self._runs.get(args["run"]), args["at"]
        reply: Message | None
        if run.reaches(at):
            reply = run.transcript.messages[at - 1]
        else:
            reply = await self._database.run(_message(run.id, at - 1))
        if reply is None or args["call"] >= len(reply.tool_calls):
            return {}
        call = reply.tool_calls[args["call"]]
        offered = run.snapshot.request.tools if run.snapshot else ()
        description = next((each.description for each in offered if each.name == call.name), None)
        shows_content = providers.current().shows_content
        edited = await self._database.run(edited_arguments(job_id)) if shows_content else None
        return tool_calls.described(call.id, description, edited or call.arguments)


def _read(job_id: int) -> Statement[_EndedJob | None]:
    return Statement(
        """
        select queue, created_at, coalesce(wait_began_at, created_at),
               case when waiting_for > 0 then {schema}.reason_to_wait(sequence, workflow_id)
                    else wait_reason end,
               case when waiting_for > 0 then finished_at else least(run_at, finished_at) end,
               finished_at
        from {schema}.finished_jobs where id = %(id)s
        """,
        {"id": job_id},
        lambda rows: _EndedJob(*rows[0]) if rows else None,
    )


def _message(run_id: str, position: int) -> Statement[Message | None]:
    return Statement(
        "select body from {schema}.messages"
        " where conversation_id = %(conversation)s and position = %(at)s and run_id = %(run)s",
        {"conversation": ids.conversation_of(run_id), "at": position, "run": run_id},
        lambda rows: Message.from_json(rows[0][0]) if rows else None,
    )
