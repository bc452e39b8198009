"""The inbox of approvals."""

from functools import partial

from starlette.responses import Response

from stepwell.agents.approvals.inbox import MOST_COUNTED
from stepwell.web.api import approvals as api
from stepwell.web.endpoint import Endpoints
from stepwell.web.filter_form import FilterForm
from stepwell.web.request_context import RequestContext
from stepwell.web.views.rendering import render

endpoints = Endpoints()


@endpoints("GET", "/approvals")
async def approvals(ctx: RequestContext, form: FilterForm[api.InboxPage]) -> Response:
    found = await form.find(partial(api.page_approvals, ctx))
    return render(ctx, "approvals", form=form, found=found, most_counted=MOST_COUNTED)
