"""The tool calls that wait for a person."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from stepwell.agents.approvals import inbox
from stepwell.agents.approvals.approval import Approval, Decision
from stepwell.agents.approvals.inbox import Inbox
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import Key, Limit, Name, Params
from stepwell.web.request_context import RequestContext

endpoints = Endpoints()


class ApprovalPage(Params):
    conversation_id: str | None = None
    agent: str | None = None
    partition: str | None = None
    owner: str | None = None
    limit: Limit = 100


class InboxPage(Params):
    conversation_id: Key | None = None
    agent: Name | None = None
    tool: Name | None = None
    partition: Name | None = None
    owner: Key | None = None
    limit: Limit = 50
    cursor: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The `next` of the page before."""


class Deciding(Params):
    id: str
    by: str | None = None
    """Who decides. Ignored if the host application has named the viewer."""

    def decider(self, ctx: RequestContext) -> str | None:
        return (ctx.viewer and ctx.viewer.name) or self.by


class Approving(Deciding):
    arguments: dict[str, Any] | None = None
    """Laid over the model's arguments. If they do not fit the tool, the approval stays open."""


class Denying(Deciding):
    reason: str | None = None
    """The model is told this."""


@dataclass(frozen=True)
class Decided:
    outcome: Decision


@endpoints("GET", "/api/approvals")
async def list_approvals(ctx: RequestContext, params: ApprovalPage) -> list[Approval]:
    """The open approvals, the oldest first."""
    return await ctx.site.conversations.approvals(**dict(params))


@endpoints("GET", "/api/inbox")
async def page_approvals(ctx: RequestContext, params: InboxPage) -> Inbox:
    """All the open approvals, a page at a time and the oldest first, with how many there are."""
    chosen = params.model_dump(exclude={"limit", "cursor"})
    return await ctx.run(inbox.page(params.cursor, params.limit, **chosen))


@endpoints("POST", "/api/approvals/{id}/approve")
async def approve(ctx: RequestContext, params: Approving) -> Decided:
    """Let a tool call run."""
    every, by = ctx.site.conversations, params.decider(ctx)
    return Decided(await every.approve(params.id, arguments=params.arguments, by=by))


@endpoints("POST", "/api/approvals/{id}/deny")
async def deny(ctx: RequestContext, params: Denying) -> Decided:
    """Refuse a tool call."""
    every = ctx.site.conversations
    return Decided(await every.deny(params.id, params.reason, by=params.decider(ctx)))
