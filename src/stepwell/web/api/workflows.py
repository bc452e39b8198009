"""Listing, retrying and cancelling workflows and batches."""

from stepwell.queue.flows.workflows import WorkflowInfo, WorkflowJob, WorkflowState
from stepwell.web.api.jobs import Changed
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import ById, Id, Limit, Params
from stepwell.web.request_context import RequestContext

endpoints = Endpoints()


class WorkflowPage(Params):
    state: WorkflowState | None = None
    limit: Limit = 25
    before: Id | None = None
    """The last id of the page before."""


class MemberPage(ById):
    limit: Limit = 200
    after: Id | None = None
    """The last id of the page before."""


@endpoints("GET", "/api/workflows")
async def list_workflows(ctx: RequestContext, params: WorkflowPage) -> list[WorkflowInfo]:
    """Workflows and batches, the newest first."""
    return await ctx.app.workflows.list(
        state=params.state, limit=params.limit, before=params.before
    )


@endpoints("GET", "/api/workflows/{id}")
async def get_workflow(ctx: RequestContext, params: ById) -> WorkflowInfo:
    """A workflow, with its jobs counted by state."""
    return await ctx.app.workflows.get(params.id)


@endpoints("GET", "/api/workflows/{id}/jobs")
async def list_workflow_jobs(ctx: RequestContext, params: MemberPage) -> list[WorkflowJob]:
    """A workflow's jobs, each with those that it runs after."""
    return await ctx.app.workflows.jobs(params.id, limit=params.limit, after=params.after)


@endpoints("POST", "/api/workflows/{id}/retry")
async def retry_workflow(ctx: RequestContext, params: ById) -> Changed:
    """Revive a workflow's cancelled and discarded jobs."""
    return Changed(await ctx.app.workflows.retry(params.id))


@endpoints("POST", "/api/workflows/{id}/cancel")
async def cancel_workflow(ctx: RequestContext, params: ById) -> Changed:
    """Cancel a workflow's live jobs."""
    return Changed(await ctx.app.workflows.cancel(params.id))
