"""The list of trials, one trial, and one of its turns."""

from typing import Annotated, Literal

from pydantic import Field
from starlette.responses import Response

from stepwell.agents.trials.comparison import Difference
from stepwell.agents.trials.records import Verdict
from stepwell.web.api import trials as api
from stepwell.web.endpoint import Endpoints
from stepwell.web.request_context import RequestContext
from stepwell.web.views.rendering import render
from stepwell.web.views.side_by_side import IN_A_LIST, WHOLE, SideBySide
from stepwell.web.views.text_diff import Differ

endpoints = Endpoints()

_TURNS_IN_A_PAGE = 20


class Choice(api.ByName):
    verdict: Verdict | Literal["all"] = "different"
    difference: Difference | None = None
    after: Annotated[int, Field(ge=0, lt=2**31)] = 0


@endpoints("GET", "/trials")
async def trials(ctx: RequestContext, params: api.TrialPage) -> Response:
    return render(ctx, "trials", params=params, found=await api.list_trials(ctx, params))


@endpoints("GET", "/trials/{id}")
async def trial(ctx: RequestContext, params: Choice) -> Response:
    state = await api.get_trial(ctx, params)
    chosen = api.TurnFilter(
        id=params.id,
        verdict=None if params.verdict == "all" else params.verdict,
        difference=params.difference,
        after=params.after,
        limit=_TURNS_IN_A_PAGE + 1,
    )
    found = await api.list_trial_turns(ctx, chosen)
    return render(
        ctx,
        "trial",
        params=params,
        state=state,
        shown=[(each, SideBySide(each.turn, IN_A_LIST)) for each in found[:_TURNS_IN_A_PAGE]],
        has_more=len(found) > _TURNS_IN_A_PAGE,
    )


@endpoints("GET", "/trials/{id}/turns/{number}")
async def trial_turn(ctx: RequestContext, params: api.ByNumber) -> Response:
    """It does not refresh, since that would read the transcript again. See deletion.js."""
    turn = await api.get_trial_turn(ctx, params)
    sent = await ctx.site.conversations.turn(
        turn.conversation_id, turn.position, run_id=turn.run_id
    )
    differ, instructions = Differ(WHOLE.steps), None
    if turn.instructions is not None:
        instructions = differ.compare(sent.request.instructions or "", turn.instructions)
    return render(
        ctx,
        "trial_turn",
        params=params,
        turn=turn,
        sent=sent,
        sides=SideBySide(turn, WHOLE),
        instructions=instructions,
        differ=differ,
        page_size=_TURNS_IN_A_PAGE,
    )
