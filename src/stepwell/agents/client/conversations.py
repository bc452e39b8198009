"""Reading and managing conversations, from a program that need not define their agents."""

import builtins
import json
from collections.abc import AsyncIterator, Iterator
from dataclasses import asdict, replace
from typing import Any
from uuid import UUID

from stepwell.agents import ids
from stepwell.agents.approvals.approval import Approval, Decision, decide, pending
from stepwell.agents.conversations import listing, records
from stepwell.agents.conversations.listing import ConversationInfo
from stepwell.agents.conversations.records import Conversation
from stepwell.agents.events.event import Event
from stepwell.agents.events.reader import EventReader
from stepwell.agents.run import Run, run_handle
from stepwell.agents.runs.cancel import cancel_jobs
from stepwell.errors import NotFound
from stepwell.queue import checks, json_text
from stepwell.queue.db.statement import Statement
from stepwell.runtime.app import App, core_of
from stepwell.runtime.client.blocking import blocking


class Conversations:
    """A client for the conversations of every agent in the app's schema."""

    def __init__(self, app: App) -> None:
        self._database = core_of(app).database

    async def list(
        self, *, agent: str | None = None, limit: int = 50, before: str | None = None
    ) -> list[ConversationInfo]:
        """List conversations, newest first.

        For the next page, pass the last conversation's `cursor` as `before`.
        """
        return await self._database.run(listing.page(_agent(agent), limit, before))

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
        exported["messages"] = [
            {**entry.message.to_json(), "run_id": entry.run_id, "created_at": entry.created_at}
            | {flag: True for flag in ("withheld", "refused") if getattr(entry, flag)}
            for entry in conversation.entries
        ]
        return dict(json.loads(json_text.dumps(exported)))

    def events(self, conversation_id: str | UUID, after: str | None = None) -> AsyncIterator[Event]:
        """Yield a conversation's events from its start or after a cursor, and then as they happen.

        The iterator never ends by itself.
        """
        return aiter(EventReader(self._database, ids.conversation_id(conversation_id), after))

    def run(self, run_id: str) -> Run[Any]:
        """Return the handle of the run with this id. The run's output is read as plain JSON."""
        return run_handle(self._database, run_id)

    async def cancel(self, conversation_id: str | UUID) -> int:
        """Cancel the active run and the queued runs, and return how many there were."""
        return await self._end("cancel_conversation(%(id)s, '', %(notify)s)", conversation_id)

    async def delete(self, conversation_id: str | UUID) -> None:
        """Cancel a conversation's runs, and erase all that is stored for it and its sub-agents."""
        await self._end("delete_conversation(%(id)s, %(notify)s)", conversation_id)

    async def approvals(
        self,
        conversation_id: str | UUID | None = None,
        *,
        agent: str | None = None,
        limit: int = 100,
    ) -> builtins.list[Approval]:
        """Return the open approvals of one conversation or of all, oldest first."""
        known_as = None if conversation_id is None else ids.conversation_id(conversation_id)
        return await self._database.run(pending(known_as, _agent(agent), limit))

    async def approve(self, approval_id: str, *, by: str | None = None) -> Decision:
        """Let a tool call that awaits approval run. `by` is recorded, but not checked."""
        return await decide(self._database, approval_id, None, "approved", by, None)

    async def deny(
        self, approval_id: str, reason: str | None = None, *, by: str | None = None
    ) -> Decision:
        """Refuse a tool call that awaits approval. The model is told `reason`."""
        return await decide(self._database, approval_id, None, "denied", by, reason)

    def events_sync(self, conversation_id: str | UUID, after: str | None = None) -> Iterator[Event]:
        """The blocking form of `events`."""
        return iter(EventReader(self._database, ids.conversation_id(conversation_id), after))

    list_sync = blocking(list)
    get_sync = blocking(get)
    export_sync = blocking(export)
    cancel_sync = blocking(cancel)
    delete_sync = blocking(delete)
    approvals_sync = blocking(approvals)
    approve_sync = blocking(approve)
    deny_sync = blocking(deny)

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
