"""One conversation, and the whole of a text that its page cuts."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated

from pydantic import Field
from starlette.responses import Response

from stepwell.agents import Conversation
from stepwell.agents.agent import agents_of
from stepwell.agents.runs.explain_wait import waits_of
from stepwell.errors import NotFound
from stepwell.web.api import conversations as api
from stepwell.web.endpoint import Endpoints
from stepwell.web.reads import run_facts
from stepwell.web.request_context import RequestContext
from stepwell.web.views import texts
from stepwell.web.views.rendering import render
from stepwell.web.views.run_view import RunView

endpoints = Endpoints()


class Excerpt(api.ByKey):
    runs: Annotated[int, Field(ge=1)] | None = None
    """How many of the last runs are shown. By default 20, or all from the active one on."""
    run: str | None = None
    """A run that is shown however old it is, with those after it."""
    unfold: str | None = None
    """A run that is shown likewise, with all of its calls and children."""


class Text(api.ByKey):
    key: str


@endpoints("GET", "/conversations/{id}")
async def conversation(ctx: RequestContext, params: Excerpt) -> Response:
    whole = await ctx.site.conversations.get(params.id, whole=True)
    activities = await ctx.run(run_facts.activities(_running(whole)))
    views = _views(whole, params, activities)
    listed = await ctx.site.conversations.list(id=whole.id)
    active = next((view for view in views if view.run.state == "running"), None)
    shown = [view.run.id for view in views]
    failed = [view.run.id for view in views if view.run.state == "failed"]
    children = [step.child for view in views for step in view.steps if step.child]
    return render(
        ctx,
        "conversation",
        params=params,
        conversation=whole,
        totals=next((each for each in listed if each.id == whole.id), None),
        views=views,
        activities=activities,
        kept_approvals=await ctx.run(run_facts.kept_approvals(whole.id)) if active else [],
        active=active,
        waits=(active and await ctx.run(waits_of(active.run.id))) or [],
        child_jobs=await ctx.run(run_facts.child_jobs(shown)),
        requests=await ctx.run(run_facts.requests_to(children)) if children else {},
        failed_turns=await ctx.run(run_facts.failed_turns(failed)) if failed else {},
        has_agent=whole.agent in agents_of(ctx.app),
        arguments_text=texts.arguments_text,
        error_text=texts.error_text,
    )


@endpoints("GET", "/conversations/{id}/texts/{key}")
async def whole_text(ctx: RequestContext, params: Text) -> Response:
    whole = await ctx.site.conversations.get(params.id, whole=True)
    if (found := texts.find(whole, params.key)) is None:
        raise NotFound(f"conversation {params.id!r} has no text {params.key!r:.60}")
    title, text = found
    back = "Conversation", ctx.link("conversations", whole.id)
    return render(ctx, "conversation_text", conversation=whole, title=title, text=text, back=back)


def _running(whole: Conversation) -> list[str]:
    """The ids of the active run and of its children that are running."""
    active = [run for run in whole.runs if run.state == "running"]
    children = [step.child for run in active for step in run.steps if step.state == "running"]
    return [run.id for run in active] + [child for child in children if child]


def _views(whole: Conversation, params: Excerpt, activities: Mapping[str, str]) -> list[RunView]:
    is_live = [run.finished_at is None for run in whole.runs]
    least = params.runs or max(20, len(is_live) - [*is_live, True].index(True))
    wanted = [
        len(whole.runs) - at
        for at, run in enumerate(whole.runs)
        if run.id in (params.run, params.unfold)
    ]
    entries = defaultdict(list)
    for entry in whole.entries:
        entries[entry.run_id].append(entry)
    return [
        RunView(run, number, entries[run.id], activities, unfold=run.id == params.unfold)
        for number, run in list(enumerate(whole.runs, 1))[-max([least, *wanted]) :]
    ]
