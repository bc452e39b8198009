"""The list of workflows, and one drawn as a graph."""

from typing import get_args

from starlette.responses import Response

from stepwell.queue.admin import shown
from stepwell.queue.flows.workflows import WorkflowState
from stepwell.queue.jobs.states import State
from stepwell.web.api import workflows as api
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import ById
from stepwell.web.reads import job_facts, workflow_failures
from stepwell.web.reads.queues import LIVE
from stepwell.web.request_context import RequestContext
from stepwell.web.views.graph import GraphLayout
from stepwell.web.views.rendering import render

endpoints = Endpoints()

_TROUBLED: tuple[State, ...] = ("discarded", "cancelled", "retryable")


@endpoints("GET", "/workflows")
async def workflows(ctx: RequestContext, params: api.WorkflowPage) -> Response:
    found = await api.list_workflows(ctx, params)
    causes = {
        each.id: await api.list_workflow_failures(ctx, ById(id=each.id))
        for each in found
        if any(map(each.counts.get, _TROUBLED))
    }
    facts = await ctx.run(job_facts.of(jobs[0].id for jobs in causes.values() if jobs))
    states = get_args(WorkflowState)
    return render(
        ctx, "workflows", params=params, found=found, causes=causes, facts=facts, states=states
    )


@endpoints("GET", "/workflows/{id}")
async def workflow(ctx: RequestContext, params: api.MemberPage) -> Response:
    attempts = await ctx.run(shown.failed_attempts(params.id))
    info, members = await api.get_workflow(ctx, params), await api.list_workflow_jobs(ctx, params)
    causes = await api.list_workflow_failures(ctx, params)
    return render(
        ctx,
        "workflow",
        params=params,
        workflow=info,
        members=members,
        attempts=attempts,
        causes=causes,
        facts=await ctx.run(job_facts.of(job.id for job in causes)),
        most_causes=workflow_failures.MOST,
        graph=GraphLayout(members),
        live_states=LIVE,
    )
