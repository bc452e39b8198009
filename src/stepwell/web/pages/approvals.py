"""The inbox of approvals."""

from starlette.responses import Response

from stepwell.web.api import approvals as api
from stepwell.web.endpoint import Endpoints
from stepwell.web.request_context import RequestContext
from stepwell.web.views.rendering import render

endpoints = Endpoints()


@endpoints("GET", "/approvals")
async def approvals(ctx: RequestContext, params: api.ApprovalPage) -> Response:
    found = await api.list_approvals(ctx, params)
    return render(ctx, "approvals", params=params, found=found)
