"""The list of workflows, and one drawn as a graph."""

from typing import get_args

from starlette.responses import Response

from stepwell.queue.flows.workflows import WorkflowState
from stepwell.web.api import workflows as api
from stepwell.web.endpoint import Endpoints
from stepwell.web.request_context import Visit
from stepwell.web.views.graph import Graph
from stepwell.web.views.rendering import render

endpoints = Endpoints()


@endpoints("GET", "/workflows")
async def workflows(visit: Visit, given: api.WorkflowPage) -> Response:
    found = await api.list_workflows(visit, given)
    return render(visit, "workflows", given=given, found=found, states=get_args(WorkflowState))


@endpoints("GET", "/workflows/{id}")
async def workflow(visit: Visit, given: api.MemberPage) -> Response:
    info, members = await api.get_workflow(visit, given), await api.list_workflow_jobs(visit, given)
    return render(
        visit, "workflow", given=given, workflow=info, members=members, graph=Graph(members)
    )
