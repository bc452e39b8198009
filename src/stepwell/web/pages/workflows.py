"""The list of workflows, and one drawn as a graph."""

from typing import get_args

from starlette.responses import Response

from stepwell.queue.admin import shown
from stepwell.queue.flows.workflows import WorkflowState
from stepwell.web.api import workflows as api
from stepwell.web.endpoint import Endpoints
from stepwell.web.reads.queues import LIVE
from stepwell.web.request_context import RequestContext
from stepwell.web.views.graph import GraphLayout
from stepwell.web.views.rendering import render

endpoints = Endpoints()


@endpoints("GET", "/workflows")
async def workflows(ctx: RequestContext, params: api.WorkflowPage) -> Response:
    found = await api.list_workflows(ctx, params)
    return render(ctx, "workflows", params=params, found=found, states=get_args(WorkflowState))


@endpoints("GET", "/workflows/{id}")
async def workflow(ctx: RequestContext, params: api.MemberPage) -> Response:
    attempts = await ctx.run(shown.failed_attempts(params.id))
    info, members = await api.get_workflow(ctx, params), await api.list_workflow_jobs(ctx, params)
    return render(
        ctx,
        "workflow",
        params=params,
        workflow=info,
        members=members,
        attempts=attempts,
        graph=GraphLayout(members),
        live_states=LIVE,
    )
