"""What the model was sent for one turn, and the whole of a text that its page cuts.

Neither page refreshes, since that would read the transcript again. See deletion.js.
"""

from typing import Annotated

from pydantic import Field
from starlette.responses import Response

from stepwell.errors import NotFound
from stepwell.web.api.turns import ByPosition
from stepwell.web.endpoint import Endpoints
from stepwell.web.reads.turn_neighbours import neighbour
from stepwell.web.request_context import RequestContext
from stepwell.web.views import texts, turn_texts
from stepwell.web.views.rendering import render

endpoints = Endpoints()

_MESSAGES_IN_A_PAGE = 100


class Excerpt(ByPosition):
    last: Annotated[int, Field(ge=1)] | None = None
    """The number of the last message that is shown. By default it is the last that was sent."""


class Text(ByPosition):
    key: str


@endpoints("GET", "/conversations/{id}/turns/{position}")
async def turn(ctx: RequestContext, params: Excerpt) -> Response:
    found = await ctx.site.conversations.turn(params.id, params.position, run_id=params.run)
    last = min(params.last or len(found.messages), len(found.messages))
    return render(
        ctx,
        "turn",
        params=params,
        turn=found,
        first=max(last - _MESSAGES_IN_A_PAGE, 0) + 1,
        last=last,
        page_size=_MESSAGES_IN_A_PAGE,
        earlier=await ctx.run(neighbour(params.id, params.position, later=False)),
        later=await ctx.run(neighbour(params.id, params.position, later=True)),
        arguments_text=texts.arguments_text,
    )


@endpoints("GET", "/conversations/{id}/turns/{position}/{key}")
async def whole_text(ctx: RequestContext, params: Text) -> Response:
    found = await ctx.site.conversations.turn(params.id, params.position, run_id=params.run)
    if (titled := turn_texts.find(found, params.key)) is None:
        raise NotFound(f"the turn has no text {params.key!r:.60}")
    title, text = titled
    url = ctx.link("conversations", params.id, "turns", params.position, run=params.run)
    back = "What the model was sent", url
    return render(ctx, "turn_text", turn=found, title=title, text=text, back=back)
