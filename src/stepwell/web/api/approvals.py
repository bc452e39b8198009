"""The tool calls that wait for a person."""

from dataclasses import dataclass

from stepwell.agents.approvals.approval import Approval, Decision
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import Given, Limit
from stepwell.web.request_context import Visit

endpoints = Endpoints()


class ApprovalPage(Given):
    conversation_id: str | None = None
    agent: str | None = None
    limit: Limit = 100


class Approving(Given):
    id: str
    by: str | None = None
    """Who decides. Ignored if the host application has named the viewer."""

    def decider(self, visit: Visit) -> str | None:
        return (visit.viewer and visit.viewer.name) or self.by


class Denying(Approving):
    reason: str | None = None
    """The model is told this."""


@dataclass(frozen=True)
class Decided:
    outcome: Decision


@endpoints("GET", "/api/approvals")
async def list_approvals(visit: Visit, given: ApprovalPage) -> list[Approval]:
    """The open approvals, the oldest first."""
    every = visit.site.conversations
    return await every.approvals(given.conversation_id, agent=given.agent, limit=given.limit)


@endpoints("POST", "/api/approvals/{id}/approve")
async def approve(visit: Visit, given: Approving) -> Decided:
    """Let a tool call run."""
    return Decided(await visit.site.conversations.approve(given.id, by=given.decider(visit)))


@endpoints("POST", "/api/approvals/{id}/deny")
async def deny(visit: Visit, given: Denying) -> Decided:
    """Refuse a tool call."""
    every = visit.site.conversations
    return Decided(await every.deny(given.id, given.reason, by=given.decider(visit)))
