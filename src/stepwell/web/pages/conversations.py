"""The list of conversations, one conversation, and the inbox of approvals."""

from collections import defaultdict
from typing import Annotated

from pydantic import Field
from starlette.responses import Response

from stepwell.agents.agent import agents_of
from stepwell.web.api import approvals as approvals_api
from stepwell.web.api import conversations as api
from stepwell.web.endpoint import Endpoints
from stepwell.web.reads import runs
from stepwell.web.request_context import Visit
from stepwell.web.views import waterfall
from stepwell.web.views.rendering import render

endpoints = Endpoints()


class Excerpt(api.ByKey):
    runs: Annotated[int, Field(ge=1)] = 20
    """How many of the last runs are shown."""


@endpoints("GET", "/conversations")
async def conversations(visit: Visit, given: api.ConversationPage) -> Response:
    found = await api.list_conversations(visit, given)
    agents = await api.list_agents(visit, given)
    return render(visit, "conversations", given=given, found=found, agents=agents)


@endpoints("GET", "/conversations/{id}")
async def conversation(visit: Visit, given: Excerpt) -> Response:
    whole = await api.get_conversation(visit, given)
    shown = whole.runs[-given.runs :]
    entries = defaultdict(list)
    for entry in whole.entries:
        entries[entry.run_id].append(entry)
    return render(
        visit,
        "conversation",
        given=given,
        conversation=whole,
        runs=shown,
        entries=entries,
        bars={run.id: waterfall.bars(run) for run in shown},
        dollars=await visit.run(runs.dollars([run.id for run in shown])),
        has_agent=whole.agent in agents_of(visit.app),
    )


@endpoints("GET", "/approvals")
async def approvals(visit: Visit, given: approvals_api.ApprovalPage) -> Response:
    found = await approvals_api.list_approvals(visit, given)
    return render(visit, "approvals", given=given, found=found)
