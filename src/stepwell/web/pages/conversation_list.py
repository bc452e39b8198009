"""The list of conversations."""

from starlette.responses import Response

from stepwell.web.api import conversation_list as api
from stepwell.web.endpoint import Endpoints
from stepwell.web.request_context import RequestContext
from stepwell.web.views.rendering import render

endpoints = Endpoints()


@endpoints("GET", "/conversations")
async def conversations(ctx: RequestContext, params: api.ConversationPage) -> Response:
    found = await api.list_conversations(ctx, params)
    agents = await api.list_agents(ctx, params)
    query = {
        name: str(value).lower() if isinstance(value, bool) else value
        for name, value in params.model_dump(exclude={"limit", "cursor"}, exclude_none=True).items()
    }
    return render(ctx, "conversations", params=params, query=query, found=found, agents=agents)
