"""Beginning, reading, continuing and ending conversations and their runs."""

from dataclasses import dataclass
from typing import Any

from stepwell.agents import Conversation, ConversationInfo, RunInfo
from stepwell.agents.agent import Agent, agents_of
from stepwell.agents.client.submission import IfBusy
from stepwell.errors import NotFound
from stepwell.web.api.event_stream import EventStream
from stepwell.web.api.jobs import Changed
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import Given, Key, Limit, Text
from stepwell.web.reads import runs
from stepwell.web.request_context import Visit

endpoints = Endpoints()


class ByKey(Given):
    id: Key


class ConversationPage(Given):
    agent: str | None = None
    limit: Limit = 50
    cursor: str | None = None


class Opening(Given):
    agent: str
    text: Text
    context: Any = None
    """A value of the agent's context type."""
    conversation_id: str | None = None
    key: str | None = None
    """A second request with the same key changes nothing, and gives the first one's run."""
    partition: str | None = None


class Sending(ByKey):
    text: Text
    if_busy: IfBusy = "queue"
    key: str | None = None
    """A second request with the same key changes nothing, and gives the first one's run."""


class Following(ByKey):
    after: str | None = None
    """The cursor of an event or of the conversation. A Last-Event-ID header replaces it."""

    def cursor(self, visit: Visit) -> str | None:
        return visit.request.headers.get("last-event-id") or self.after


@dataclass(frozen=True)
class Listed:
    conversations: list[ConversationInfo]
    next: str | None
    """Pass this as `cursor` to go on. Null at the end."""


@dataclass(frozen=True)
class Begun:
    run_id: str
    conversation_id: str


@endpoints("GET", "/api/agents")
async def list_agents(visit: Visit, given: Given) -> list[str]:
    """The names of the agents that this server can send messages to."""
    return sorted(agents_of(visit.app))


@endpoints("GET", "/api/conversations")
async def list_conversations(visit: Visit, given: ConversationPage) -> Listed:
    """Conversations, the newest first."""
    found = await visit.site.conversations.list(
        agent=given.agent, limit=given.limit + 1, before=given.cursor
    )
    page = found[: given.limit]
    return Listed(page, page[-1].cursor if len(found) > given.limit else None)


@endpoints("POST", "/api/conversations", 202)
async def start_conversation(visit: Visit, given: Opening) -> Begun:
    """Begin a conversation."""
    run = await _agent(visit, given.agent).start(
        given.text,
        context=given.context,
        conversation_id=given.conversation_id,
        key=given.key,
        partition=given.partition,
    )
    return Begun(run.id, run.conversation_id)


@endpoints("GET", "/api/conversations/{id}")
async def get_conversation(visit: Visit, given: ByKey) -> Conversation:
    """A conversation's messages, runs and approvals, in one snapshot."""
    return await visit.site.conversations.get(given.id)


@endpoints("DELETE", "/api/conversations/{id}")
async def delete_conversation(visit: Visit, given: ByKey) -> None:
    """Cancel a conversation's runs, and delete it."""
    await visit.site.conversations.delete(given.id)


@endpoints("POST", "/api/conversations/{id}/messages", 202)
async def send_message(visit: Visit, given: Sending) -> Begun:
    """Continue a conversation, and supersede its open approvals."""
    agent = _agent(visit, await visit.run(runs.agent_of(given.id)))
    run = await agent.send(given.id, given.text, if_busy=given.if_busy, key=given.key)
    return Begun(run.id, run.conversation_id)


@endpoints("POST", "/api/conversations/{id}/cancel")
async def cancel_conversation(visit: Visit, given: ByKey) -> Changed:
    """Cancel a conversation's active run and its queued ones."""
    return Changed(await visit.site.conversations.cancel(given.id))


@endpoints("GET", "/api/conversations/{id}/events")
async def follow_conversation(visit: Visit, given: Following) -> EventStream:
    """A conversation's events, from its start or from a cursor, and then as they happen."""
    await visit.run(runs.agent_of(given.id))
    return EventStream(visit.site.conversations.events(given.id, given.cursor(visit)))


@endpoints("GET", "/api/runs/{id}")
async def get_run(visit: Visit, given: ByKey) -> RunInfo:
    """A run's state, output, usage and steps."""
    return await visit.site.conversations.run(given.id).info()


@endpoints("POST", "/api/runs/{id}/cancel")
async def cancel_run(visit: Visit, given: ByKey) -> Changed:
    """End a run now."""
    return Changed(int(await visit.site.conversations.run(given.id).cancel()))


@endpoints("GET", "/api/runs/{id}/events")
async def follow_run(visit: Visit, given: Following) -> EventStream:
    """A run's events, until it has ended."""
    if await visit.run(runs.conversation_of(given.id)) is None:
        raise NotFound(f"there is no run {given.id}")
    return EventStream(visit.site.conversations.run(given.id).events(given.cursor(visit)))


def _agent(visit: Visit, name: str) -> Agent[Any, Any]:
    if (agent := agents_of(visit.app).get(name)) is None:
        raise NotFound(f"this server has no agent {name!r:.60}: serve the app that defines it")
    return agent
