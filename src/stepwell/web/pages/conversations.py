"""One conversation."""

from collections import defaultdict
from typing import Annotated

from pydantic import Field
from starlette.responses import Response

from stepwell.agents.agent import agents_of
from stepwell.agents.runs.explain_wait import waits_for_cap
from stepwell.web.api import conversations as api
from stepwell.web.endpoint import Endpoints
from stepwell.web.request_context import RequestContext
from stepwell.web.views import waterfall
from stepwell.web.views.rendering import render

endpoints = Endpoints()


class Excerpt(api.ByKey):
    runs: Annotated[int, Field(ge=1)] = 20
    """How many of the last runs are shown."""
    run: str | None = None
    """A run that is shown however old it is, with those after it."""


@endpoints("GET", "/conversations/{id}")
async def conversation(ctx: RequestContext, params: Excerpt) -> Response:
    whole = await ctx.site.conversations.get(params.id, whole=True)
    wanted = [len(whole.runs) - at for at, run in enumerate(whole.runs) if run.id == params.run]
    shown = whole.runs[-max([params.runs, *wanted]) :]
    entries = defaultdict(list)
    for entry in whole.entries:
        entries[entry.run_id].append(entry)
    active = next((run.id for run in whole.runs if run.state == "running"), None)
    return render(
        ctx,
        "conversation",
        params=params,
        conversation=whole,
        runs=shown,
        entries=entries,
        bars={run.id: waterfall.bars(run) for run in shown},
        at_cap=active and whole.partition and await ctx.run(waits_for_cap(active)),
        has_agent=whole.agent in agents_of(ctx.app),
    )
