"""Reading and managing conversations, from a program that need not define their agents."""

import builtins
import json
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import date, timedelta
from typing import Any, Literal
from uuid import UUID

from stepwell.agents import ids
from stepwell.agents.approvals.approval import Approval, Decision, decide
from stepwell.agents.conversations import records, tenants
from stepwell.agents.conversations.listing import ConversationList, Listing
from stepwell.agents.conversations.records import Conversation
from stepwell.agents.events.event import Event
from stepwell.agents.events.reader import EventReader
from stepwell.agents.ledger.retention import get_retention, set_retention
from stepwell.agents.ledger.sums import UsageKey, UsageSum, sums
from stepwell.agents.models import Attachment
from stepwell.agents.run import Run, run_handle
from stepwell.agents.runs.cancel import cancel_jobs
from stepwell.agents.runs.store import RunStatus
from stepwell.agents.turn_inputs.reading import TurnInfo, read_turn
from stepwell.agents.visibility.end_users import Audience
from stepwell.errors import NotFound
from stepwell.queue import checks, json_text
from stepwell.queue.db.statement import Statement, drive, drive_sync
from stepwell.runtime.app import App, core_of
from stepwell.runtime.client.blocking import blocking
from stepwell.runtime.connections.caller import AsyncConn, SyncConn


class Conversations:
    """A client for the conversations of every agent in the app's schema."""

    def __init__(self, app: App) -> None:
        self._database = core_of(app).database

    async def list(
        self,
        *,
        id: str | UUID | None = None,
        agent: str | None = None,
        partition: str | None = None,
        owner: str | None = None,
        state: RunStatus | Literal["failing", "needs_approval"] | None = None,
        any_failed: bool | None = None,
        search: str | None = None,
        sub_agents: bool | None = None,
        limit: int = 50,
        before: str | None = None,
    ) -> ConversationList:
        """List the conversations that meet every filter, newest first. None is no condition.

        For the next page, pass the list's `next_cursor` as `before`, until that is None.

        Args:
            id: The id of a conversation or of one of its runs, with any white space around it.
            state: The state of the last run that began. For "failing" and "needs_approval", a call
                looks at 1,000 running conversations at most, so its page may be short or empty.
            any_failed: Whether any of the conversation's runs has failed.
            search: Words that must all be in the messages of the user or the model, in any case.
                Without `partition` or `owner`, a call looks at 1,000 conversations at most, so its
                page may be short or empty.
            sub_agents: Whether to list the conversations of sub-agents and children too. By
                default they are listed unless `owner` is given.
        """
        chosen = Listing(_agent(agent), partition, owner, state, any_failed, sub_agents, search, id)
        return await drive(chosen.page(limit, before), self._database.run)

    async def get(self, conversation_id: str | UUID, *, whole: bool = False) -> Conversation:
        """Return a conversation with its messages, runs and approvals, or raise `NotFound`.

        With `whole`, the messages include what is withheld from readers.
        """
        known_as = ids.conversation_id(conversation_id)
        if (conversation := await self._database.run(records.show(known_as, whole=whole))) is None:
            raise await self._database.explained(_not_found(known_as))
        return conversation

    async def export(self, conversation_id: str | UUID, *, whole: bool = False) -> dict[str, Any]:
        """Return what `get` does, as plain JSON values. `Message.from_json` reads each message."""
        conversation = await self.get(conversation_id, whole=whole)
        exported = asdict(replace(conversation, entries=[]))
        del exported["entries"], exported["cursor"]
        for run, plain in zip(conversation.runs, exported["runs"], strict=True):
            plain["queued_message"] = run.queued_message and run.queued_message.to_json()
        exported["messages"] = [
            {**entry.message.to_json(), "run_id": entry.run_id, "created_at": entry.created_at}
            | {flag: True for flag in ("withheld", "refused") if getattr(entry, flag)}
            for entry in conversation.entries
        ]
        return dict(json.loads(json_text.dumps(exported)))

    async def turn(
        self, conversation_id: str | UUID, position: int, *, run_id: str | None = None
    ) -> TurnInfo:
        """Return what the model was sent for the reply at `position`, or raise `NotFound`.

        A turn that failed has the position that its reply would have had. If several runs have
        tried that position, `run_id` chooses one.
        """
        known_as = ids.conversation_id(conversation_id)
        checks.integer("position", position, 0)
        if run_id is not None:
            ids.conversation_of(run_id)
        if (turn := await read_turn(self._database, known_as, position, run_id)) is None:
            missing = NotFound(f"there is no turn at {position} in a conversation {known_as!r}")
            raise await self._database.explained(missing)
        return turn

    async def file(self, conversation_id: str | UUID, reference: str) -> Attachment:
        """Return a file of the conversation that its end user was shown, or raise `NotFound`."""
        return await self._event_reader(conversation_id, None, "user").file(reference)

    def events(
        self,
        conversation_id: str | UUID,
        after: str | None = None,
        *,
        audience: Audience = "operator",
    ) -> AsyncIterator[Event]:
        """Yield a conversation's events from its start or after a cursor, and then as they happen.

        The iterator never ends by itself. With `audience="user"`, the events hold only what an end
        user may see.
        """
        return aiter(self._event_reader(conversation_id, after, audience))

    def run(self, run_id: str) -> Run[Any]:
        """Return the handle of the run with this id. The run's output is read as plain JSON."""
        return run_handle(self._database, run_id)

    async def cancel(self, conversation_id: str | UUID) -> int:
        """Cancel the active run and the queued runs, and return how many there were."""
        return await self._end("cancel_conversation(%(id)s, '', %(notify)s)", conversation_id)

    async def delete(self, conversation_id: str | UUID) -> None:
        """Cancel a conversation's runs, and erase all that is stored for it and its sub-agents."""
        await self._end("delete_conversation(%(id)s, %(notify)s)", conversation_id)

    async def delete_many(
        self,
        *,
        owner: str = tenants.LEFT_OUT,
        partition: str = tenants.LEFT_OUT,
        conn: AsyncConn | None = None,
    ) -> int:
        """Delete the conversations of an owner, of a tenant, or of an owner in a tenant.

        Returns how many there were, apart from their sub-agents'. With `conn` it is all done in
        that transaction, and otherwise it commits 50 conversations at a time.

        A filter that is None raises `InvalidInput`, so that a missing name never widens the call.
        """
        deletion = tenants.deletion(partition, owner, self._database.notify)
        conn = await self._database.joined(conn)
        return await drive(deletion, lambda batch: self._database.run(batch, conn))

    async def approvals(
        self,
        conversation_id: str | UUID | None = None,
        *,
        agent: str | None = None,
        partition: str | None = None,
        owner: str | None = None,
        limit: int = 100,
    ) -> builtins.list[Approval]:
        """Return the open approvals of one conversation or of all, oldest first.

        A conversation of another `partition` or `owner` than the one given is not found. None is no
        condition.
        """
        known_as = None if conversation_id is None else ids.conversation_id(conversation_id)
        chosen = tenants.approvals(partition, owner, known_as, _agent(agent), limit)
        return await self._database.run(chosen)

    async def approve(
        self, approval_id: str, *, arguments: Mapping[str, Any] | None = None, by: str | None = None
    ) -> Decision:
        """Let a tool call that awaits approval run. `by` is recorded, but not checked.

        `arguments` are laid over the model's. If they do not fit the tool, this raises
        `InvalidInput` and the approval stays open.
        """
        return await decide(self._database, approval_id, None, "approved", by, None, arguments)

    async def deny(
        self, approval_id: str, reason: str | None = None, *, by: str | None = None
    ) -> Decision:
        """Refuse a tool call that awaits approval. The model is told `reason`."""
        return await decide(self._database, approval_id, None, "denied", by, reason)

    async def usage(
        self,
        *,
        partition: str | None = None,
        owner: str | None = None,
        agent: str | None = None,
        model: str | None = None,
        since: date | None = None,
        until: date | None = None,
        by: Sequence[UsageKey] = (),
    ) -> builtins.list[UsageSum]:
        """Sum the ledger's model calls from `since` to just before `until`, by the keys in `by`.

        With no keys, the list has one row, which is the total. A date stands for its start in UTC.
        """
        equal = {"partition": partition, "owner": owner, "agent": agent, "model": model}
        return await self._database.run(sums(by, since, until, **equal))

    async def usage_retention(self) -> timedelta | None:
        """Return how long the ledger keeps its entries, by default 400 days. None is for ever."""
        return await self._database.run(get_retention())

    async def set_usage_retention(self, keep: checks.Duration | None) -> None:
        """Have the ledger keep its entries for that long, at least a day. None is for ever."""
        await self._database.run(set_retention(keep))

    def events_sync(
        self,
        conversation_id: str | UUID,
        after: str | None = None,
        *,
        audience: Audience = "operator",
    ) -> Iterator[Event]:
        """The blocking form of `events`."""
        return iter(self._event_reader(conversation_id, after, audience))

    def delete_many_sync(
        self,
        *,
        owner: str = tenants.LEFT_OUT,
        partition: str = tenants.LEFT_OUT,
        conn: SyncConn | None = None,
    ) -> int:
        """The blocking form of `delete_many`."""
        deletion = tenants.deletion(partition, owner, self._database.notify)
        conn = self._database.joined_sync(conn)
        return drive_sync(deletion, lambda batch: self._database.run_sync(batch, conn))

    list_sync = blocking(list)
    usage_sync = blocking(usage)
    usage_retention_sync = blocking(usage_retention)
    set_usage_retention_sync = blocking(set_usage_retention)
    get_sync = blocking(get)
    export_sync = blocking(export)
    turn_sync = blocking(turn)
    file_sync = blocking(file)
    cancel_sync = blocking(cancel)
    delete_sync = blocking(delete)
    approvals_sync = blocking(approvals)
    approve_sync = blocking(approve)
    deny_sync = blocking(deny)

    def _event_reader(
        self, conversation_id: str | UUID, after: str | None, audience: Audience
    ) -> EventReader:
        known_as = ids.conversation_id(conversation_id)
        return EventReader(self._database, known_as, after, audience=audience)

    async def _end(self, call: str, conversation_id: str | UUID) -> int:
        known_as = ids.conversation_id(conversation_id)
        self._database.uncommitted.require_unlocked(known_as)
        parameters = {"id": known_as, "notify": self._database.notify}
        cancelled, job_ids = await self._database.run(
            Statement(f"select * from {{schema}}.{call}", parameters, lambda rows: rows[0])
        )
        if cancelled is None:
            raise await self._database.explained(_not_found(known_as))
        await cancel_jobs(self._database, job_ids or [])
        return int(cancelled)


def _agent(name: str | None) -> str | None:
    return None if name is None else checks.name("an agent's name", name)


def _not_found(conversation_id: str) -> NotFound:
    return NotFound(f"there is no conversation {conversation_id!r}")
