"""Beginning, reading, continuing and ending conversations and their runs."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from stepwell.agents import Conversation, RunInfo
from stepwell.agents.agent import Agent, agents_of
from stepwell.agents.client.submission import UNCHANGED, IfBusy
from stepwell.agents.runs.explain_wait import RunWait, waits_of
from stepwell.errors import InvalidInput, NotFound
from stepwell.web.api import shown_runs
from stepwell.web.api.event_stream import EventStream
from stepwell.web.api.job_changes import Changed
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import Key, Params, Text
from stepwell.web.reads import runs
from stepwell.web.request_context import RequestContext

endpoints = Endpoints()


class ByKey(Params):
    id: Key


class Guarded(ByKey):
    last_run: Key | None = None
    """The conversation's last run as you saw it. If there is a later one, nothing is done, and the
    status is 409."""


class Reading(ByKey):
    whole: bool = False
    """Include what is withheld from readers, such as answers that did not pass their check."""


class Opening(Params):
    agent: str
    text: Text
    context: Any = None
    """A value of the agent's context type."""
    conversation_id: str | None = None
    key: str | None = None
    """A second request with the same key changes nothing, and gives the first one's run."""
    partition: str | None = None
    owner: str | None = None


class Erasing(Params):
    """Give either, or both for an owner's conversations in one tenant. Neither may be null."""

    partition: str = Field(default_factory=str)
    owner: str = Field(default_factory=str)


class Sending(Guarded):
    text: Text
    context: Any = Field(default_factory=lambda: UNCHANGED)
    """A new context, for this run and later ones. Leave it out to keep the present one."""
    if_busy: IfBusy = "queue"
    key: str | None = None
    """A second request with the same key changes nothing, and gives the first one's run."""


class Following(ByKey):
    after: str | None = None
    """The cursor of an event or of the conversation. A Last-Event-ID header replaces it."""

    def cursor(self, ctx: RequestContext) -> str | None:
        return ctx.request.headers.get("last-event-id") or self.after


@dataclass(frozen=True)
class Waits:
    waits: list[RunWait]
    """What needs an operator comes first. It is empty once the run has ended."""


@dataclass(frozen=True)
class Begun:
    run_id: str
    conversation_id: str


@endpoints("POST", "/api/conversations", 202)
async def start_conversation(ctx: RequestContext, params: Opening) -> Begun:
    """Begin a conversation."""
    run = await _agent(ctx, params.agent).start(
        params.text,
        context=params.context,
        conversation_id=params.conversation_id,
        key=params.key,
        partition=params.partition,
        owner=params.owner,
    )
    return Begun(run.id, run.conversation_id)


@endpoints("POST", "/api/conversations/delete")
async def delete_conversations(ctx: RequestContext, params: Erasing) -> Changed:
    """Cancel and delete all the conversations of a tenant or an owner."""
    if not (given := params.model_dump(exclude_unset=True)):
        raise InvalidInput('give "partition", "owner" or both')
    return Changed(await ctx.site.conversations.delete_many(**given))


@endpoints("GET", "/api/conversations/{id}")
async def get_conversation(ctx: RequestContext, params: Reading) -> Conversation:
    """A conversation's messages, runs and approvals, in one snapshot."""
    return await ctx.site.conversations.get(params.id, whole=params.whole)


@endpoints("DELETE", "/api/conversations/{id}")
async def delete_conversation(ctx: RequestContext, params: Guarded) -> None:
    """Cancel a conversation's runs, and delete it."""
    if params.last_run is None:
        await ctx.site.conversations.delete(params.id)
    else:
        await shown_runs.end(ctx.database, "delete", params.id, params.last_run)


@endpoints("POST", "/api/conversations/{id}/messages", 202)
async def send_message(ctx: RequestContext, params: Sending) -> Begun:
    """Continue a conversation, and supersede its open approvals."""
    agent = _agent(ctx, await ctx.run(runs.agent_of(params.id)))
    async with (
        nullcontext()
        if params.last_run is None
        else shown_runs.holding(ctx.database, params.id, params.last_run, params.key)
    ) as conn:
        run = await agent.send(
            params.id,
            params.text,
            context=params.context,
            if_busy=params.if_busy,
            key=params.key,
            conn=conn,
        )
    return Begun(run.id, run.conversation_id)


@endpoints("POST", "/api/conversations/{id}/cancel")
async def cancel_conversation(ctx: RequestContext, params: Guarded) -> Changed:
    """Cancel a conversation's active run and its queued ones."""
    if params.last_run is None:
        return Changed(await ctx.site.conversations.cancel(params.id))
    return Changed(await shown_runs.end(ctx.database, "cancel", params.id, params.last_run))


@endpoints("GET", "/api/conversations/{id}/events")
async def follow_conversation(ctx: RequestContext, params: Following) -> EventStream:
    """A conversation's events, from its start or from a cursor, and then as they happen."""
    await ctx.run(runs.agent_of(params.id))
    return EventStream(
        ctx.site.conversations.events(params.id, params.cursor(ctx)), ctx.is_signed_out
    )


@endpoints("GET", "/api/runs/{id}")
async def get_run(ctx: RequestContext, params: ByKey) -> RunInfo:
    """A run's state, output, usage and steps."""
    return await ctx.site.conversations.run(params.id).info()


@endpoints("GET", "/api/runs/{id}/waits")
async def explain_run(ctx: RequestContext, params: ByKey) -> Waits:
    """What a run and its children are waiting for, with their jobs' last errors and next tries."""
    if (waits := await ctx.run(waits_of(params.id))) is None:
        raise NotFound(f"there is no run {params.id}")
    return Waits(waits)


@endpoints("POST", "/api/runs/{id}/cancel")
async def cancel_run(ctx: RequestContext, params: ByKey) -> Changed:
    """End a run now."""
    return Changed(int(await ctx.site.conversations.run(params.id).cancel()))


@endpoints("POST", "/api/runs/{id}/resume", 202)
async def resume_run(ctx: RequestContext, params: Guarded) -> Begun:
    """Begin a new run from where a conversation's last run failed or was cancelled."""
    if (conversation := await ctx.run(runs.conversation_of(params.id))) is None:
        raise NotFound(f"there is no run {params.id}")
    agent = _agent(ctx, await ctx.run(runs.agent_of(conversation)))
    if params.last_run is not None:
        await shown_runs.require_last(ctx.database, conversation, params.last_run)
    run = await agent.resume(params.id)
    return Begun(run.id, run.conversation_id)


@endpoints("GET", "/api/runs/{id}/events")
async def follow_run(ctx: RequestContext, params: Following) -> EventStream:
    """A run's events, until it has ended."""
    if await ctx.run(runs.conversation_of(params.id)) is None:
        raise NotFound(f"there is no run {params.id}")
    events = ctx.site.conversations.run(params.id).events(params.cursor(ctx))
    return EventStream(events, ctx.is_signed_out)


def _agent(ctx: RequestContext, name: str) -> Agent[Any, Any]:
    if (agent := agents_of(ctx.app).get(name)) is None:
        raise NotFound(f"this server has no agent {name!r:.60}: serve the app that defines it")
    return agent
