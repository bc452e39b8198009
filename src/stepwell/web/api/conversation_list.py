"""Finding conversations, and the agents that can have them."""

from dataclasses import dataclass
from typing import Literal

from stepwell.agents import ConversationInfo
from stepwell.agents.agent import agents_of
from stepwell.agents.conversations.listing import HeldUp
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import Key, Limit, Name, Params
from stepwell.web.request_context import RequestContext

endpoints = Endpoints()


class ConversationPage(Params):
    id: str | None = None
    """Of a conversation or of one of its runs. White space around it does not matter."""
    agent: Name | None = None
    partition: Name | None = None
    owner: Key | None = None
    """With this, the conversations of sub-agents are left out."""
    state: Literal["running", "completed", "failed", "cancelled"] | HeldUp | None = None
    """Of the last run that began. For `failing` and `needs_approval`, a request looks at 1,000
    running conversations at most."""
    any_failed: bool | None = None
    """Whether any of its runs has failed."""
    search: str | None = None
    """Words that must all be in its messages. Without `partition` or `owner`, a request looks at
    1,000 conversations at most, so its page may be short or empty."""
    sub_agents: bool | None = None
    """Whether to list those of sub-agents too. By default they are, unless `owner` is given."""
    limit: Limit = 50
    cursor: str | None = None


@dataclass(frozen=True)
class Listed:
    conversations: list[ConversationInfo]
    next: str | None
    """Pass this as `cursor` to go on. Null at the end."""


@endpoints("GET", "/api/agents")
async def list_agents(ctx: RequestContext, params: Params) -> list[str]:
    """The names of the agents that this server can send messages to."""
    return sorted(agents_of(ctx.app))


@endpoints("GET", "/api/conversations")
async def list_conversations(ctx: RequestContext, params: ConversationPage) -> Listed:
    """Conversations, the newest first."""
    filters = params.model_dump(exclude={"limit", "cursor"})
    found = await ctx.site.conversations.list(
        **filters, limit=params.limit + 1, before=params.cursor
    )
    page = found[: params.limit]
    return Listed(page, page[-1].cursor if len(found) > params.limit else found.next_cursor)
