"""Seeing and steering workflows and batches."""

from stepwell.queue.flows.workflows import WorkflowInfo, WorkflowJob, WorkflowState
from stepwell.web.api.jobs import Changed
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import ById, Given, Id, Limit
from stepwell.web.request_context import Visit

endpoints = Endpoints()


class WorkflowPage(Given):
    state: WorkflowState | None = None
    limit: Limit = 25
    before: Id | None = None
    """The last id of the page before."""


class MemberPage(ById):
    limit: Limit = 200
    after: Id | None = None
    """The last id of the page before."""


@endpoints("GET", "/api/workflows")
async def list_workflows(visit: Visit, given: WorkflowPage) -> list[WorkflowInfo]:
    """Workflows and batches, the newest first."""
    return await visit.app.workflows.list(state=given.state, limit=given.limit, before=given.before)


@endpoints("GET", "/api/workflows/{id}")
async def get_workflow(visit: Visit, given: ById) -> WorkflowInfo:
    """A workflow, with its jobs counted by state."""
    return await visit.app.workflows.get(given.id)


@endpoints("GET", "/api/workflows/{id}/jobs")
async def list_workflow_jobs(visit: Visit, given: MemberPage) -> list[WorkflowJob]:
    """A workflow's jobs, each with those that it runs after."""
    return await visit.app.workflows.jobs(given.id, limit=given.limit, after=given.after)


@endpoints("POST", "/api/workflows/{id}/retry")
async def retry_workflow(visit: Visit, given: ById) -> Changed:
    """Revive a workflow's cancelled and discarded jobs."""
    return Changed(await visit.app.workflows.retry(given.id))


@endpoints("POST", "/api/workflows/{id}/cancel")
async def cancel_workflow(visit: Visit, given: ById) -> Changed:
    """Cancel a workflow's live jobs."""
    return Changed(await visit.app.workflows.cancel(given.id))
