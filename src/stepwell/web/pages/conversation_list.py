"""The list of conversations."""

from functools import partial

from starlette.responses import Response

from stepwell.web.api import conversation_list as api
from stepwell.web.endpoint import Endpoints
from stepwell.web.filter_form import FilterForm
from stepwell.web.request_context import RequestContext
from stepwell.web.views.rendering import render

endpoints = Endpoints()


@endpoints("GET", "/conversations")
async def conversations(ctx: RequestContext, form: FilterForm[api.ConversationPage]) -> Response:
    found = await form.find(partial(_find, ctx))
    agents = await api.list_agents(ctx, form.params)
    return render(ctx, "conversations", form=form, found=found, agents=agents)


async def _find(ctx: RequestContext, params: api.ConversationPage) -> api.Listed:
    """An id that was pasted among the words finds its conversation too."""
    # One fan-out would fill the page, so sub-agents are listed only if they are asked for.
    is_asked = params.sub_agents is not None or params.id or params.agent
    found = await api.list_conversations(
        ctx, params if is_asked else params.model_copy(update={"sub_agents": False})
    )
    word = (params.search or "").strip()
    if found.conversations or params.id or params.cursor or not (word and word.isprintable()):
        return found
    as_id = params.model_copy(update={"id": word, "search": None})
    named = await api.list_conversations(ctx, as_id)
    return api.Listed(named.conversations, found.next)
