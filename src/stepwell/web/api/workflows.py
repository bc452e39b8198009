"""Listing, retrying and cancelling workflows and batches."""

from typing import Annotated

from pydantic import Field

from stepwell.queue.admin import shown
from stepwell.queue.flows.workflows import WorkflowInfo, WorkflowJob, WorkflowState
from stepwell.runtime.client import search
from stepwell.runtime.client.search import JobSummary
from stepwell.web.api.job_changes import Changed
from stepwell.web.endpoint import Endpoints
from stepwell.web.failures import NotAsShown
from stepwell.web.params import ById, Id, Limit, Moment, Params
from stepwell.web.reads import workflow_failures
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


class Failures(Params):
    finished_at: Moment | None
    cancelled: Annotated[int, Field(ge=0, lt=2**63)]
    discarded: Annotated[int, Field(ge=0, lt=2**63)]
    attempts: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    """The sum of those jobs' `attempt`."""


class Retrying(ById):
    shown: Failures | None = None
    """The workflow's end and its counts of failed jobs, as you saw them. If they have changed
    since, nothing is done, and the status is 409."""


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


@endpoints("GET", "/api/workflows/{id}/failures")
async def list_workflow_failures(ctx: RequestContext, params: ById) -> list[JobSummary]:
    """The first few jobs that failed by themselves, and not because another job did."""
    ids = await ctx.run(workflow_failures.causes(params.id))
    if not ids:
        await ctx.app.workflows.jobs(params.id, limit=1)  # It raises if there is no such workflow.
    return sorted(await ctx.run(search.summaries(ids)), key=lambda job: ids.index(job.id))


@endpoints("POST", "/api/workflows/{id}/retry")
async def retry_workflow(ctx: RequestContext, params: Retrying) -> Changed:
    """Revive a workflow's cancelled and discarded jobs."""
    if params.shown is None:
        return Changed(await ctx.app.workflows.retry(params.id))
    retry = shown.retry_workflow(params.id, notify=ctx.database.notify, **dict(params.shown))
    if (changed := await ctx.run(retry)) is None:
        info = await ctx.app.workflows.get(params.id)
        counts = ", ".join(f"{count:,} {state}" for state, count in info.counts.items())
        raise NotAsShown(
            f"the workflow's failed jobs have changed, and it is now {info.state} ({counts})"
        )
    return Changed(changed)


@endpoints("POST", "/api/workflows/{id}/cancel")
async def cancel_workflow(ctx: RequestContext, params: ById) -> Changed:
    """Cancel a workflow's live jobs."""
    return Changed(await ctx.app.workflows.cancel(params.id))
