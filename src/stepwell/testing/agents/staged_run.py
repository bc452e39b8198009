"""A run that is made to stand at one step, as if the steps before it had been taken."""

from collections.abc import Sequence

from stepwell.agents import ids
from stepwell.agents.client.submission import Sender, Submission
from stepwell.agents.models import Message
from stepwell.agents.models.sizes import encode_message
from stepwell.agents.runs.cancel import cancel_run
from stepwell.errors import InvalidInput
from stepwell.queue import json_text
from stepwell.queue.db.statement import Statement, nothing, scalar
from stepwell.queue.jobs.new_job import NewJob

_NOT_DUE = 86_400
"""The delay that keeps a node from taking the run's job before the transcript is stored."""


class StagedRun:
    def __init__(
        self, sender: Sender, conversation_id: object, context: object, messages: Sequence[Message]
    ) -> None:
        self._database = sender.database
        self._messages = messages
        self._conversation = (
            ids.new_conversation_id(sender.agent.name, None)
            if conversation_id is None
            else ids.conversation_id(conversation_id)
        )
        self._submission = Submission(sender, self._conversation, messages[0], None)
        self.context = sender.agent.config.contexts.write(context)
        self.id = self._submission.run_id
        self._asked_at = max(at for at, each in enumerate(messages) if each.role == "user")
        self.turns = sum(each.role == "assistant" for each in messages[self._asked_at :])

    async def stand_at(self, job: NewJob, **args: object) -> int:
        """Store the run, awaiting `job` with these of its `StepArgs`. Returns the job's id."""
        bodies = [encode_message(each, "a message") for each in self._messages[1:]]
        if await self._database.run(_exists(self._conversation)):
            raise InvalidInput(f"there is already a conversation {self._conversation!r}")
        at = len(self._messages)
        args = {"run": self.id, "at": at, "turns": self.turns, "alone": True, **args}
        placed = NewJob({**job.spec, "args": json_text.dumps(args)}).options(delay=_NOT_DUE)
        await self._submission.opening_as(self.context, {}).beginning_with(placed).submit(None)
        job_id: int = await self._database.run(
            Statement(
                """
                with added as (
                    insert into {schema}.messages (conversation_id, position, run_id, body)
                    select %(conversation)s, position, %(run)s, body::json
                    from unnest(%(bodies)s::text[]) with ordinality given (body, position)
                )
                update {schema}.runs
                set first_position = %(asked_at)s, length = %(length)s, turns = %(turns)s,
                    guarded = %(guarded)s
                where id = %(run)s
                returning awaiting[1]
                """,
                {
                    "conversation": self._conversation,
                    "run": self.id,
                    "bodies": bodies,
                    "asked_at": self._asked_at,
                    "length": at + len(self._messages[-1].tool_calls),
                    "turns": self.turns,
                    "guarded": self.turns == 0,
                },
                scalar,
            )
        )
        return job_id

    async def end(
        self,
        state: str,
        output: str | None = None,
        reason: str | None = None,
        detail: str | None = None,
    ) -> None:
        """Make the run one that has ended, and has no jobs."""
        await self._database.run(
            Statement(
                """
                with dropped as (
                    delete from {schema}.live_jobs where subject = %(run)s
                ), freed as (
                    update {schema}.conversations set active_run = null where active_run = %(run)s
                )
                update {schema}.runs
                set state = %(state)s, output = %(output)s::json, reason = %(reason)s,
                    detail = %(detail)s, finished_at = clock_timestamp()
                where id = %(run)s
                """,
                {
                    "run": self.id,
                    "state": state,
                    "output": output,
                    "reason": reason,
                    "detail": detail,
                },
                nothing,
            )
        )

    async def stop(self) -> None:
        """Cancel the run and its children, and drop their jobs, so that no drain takes a turn."""
        await cancel_run(self._database, self.id, "a test performed one step of it alone")
        await self._database.run(
            Statement(
                """
                with recursive family (id) as (
                    select %(run)s::text
                    union all
                    select runs.id from {schema}.runs join family on runs.parent_run = family.id
                )
                delete from {schema}.live_jobs where subject in (select id from family)
                """,
                {"run": self.id},
                nothing,
            )
        )


def _exists(conversation_id: str) -> Statement[bool]:
    query = "select exists (select from {schema}.conversations where id = %(id)s)"
    return Statement(query, {"id": conversation_id}, scalar)
