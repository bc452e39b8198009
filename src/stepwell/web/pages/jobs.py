"""The list of jobs, and one job."""

import asyncio

from starlette.responses import Response

from stepwell.queue.jobs.states import STATES
from stepwell.queue.storage import backlog
from stepwell.web.api.jobs import JobFilter, JobSearch, list_jobs
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import ById
from stepwell.web.reads import queues, related_jobs, runs, search
from stepwell.web.request_context import Visit
from stepwell.web.views.rendering import render

endpoints = Endpoints()


@endpoints("GET", "/jobs")
async def jobs(visit: Visit, given: JobSearch) -> Response:
    found, piles, history = await asyncio.gather(
        list_jobs(visit, given), visit.site.piles.get(), visit.site.history.get()
    )
    counts = dict.fromkeys(STATES, 0) | queues.count(piles or [])
    offers, asked = await visit.run(backlog.offers()), visit.request.query_params
    return render(
        visit,
        "jobs",
        given=given,
        query={
            name: values
            for name in JobFilter.model_fields
            if (values := list(filter(None, asked.getlist(name))))
        },
        found=found,
        counts=counts | (history.counts if history else {}),
        estimated=["completed"] if history and not history.exact else [],
        queues=sorted({name for offer in offers for name in offer.queues}),
        workers=sorted({name for offer in offers for name in offer.workers if "*" not in name}),
    )


@endpoints("GET", "/jobs/{id}")
async def job(visit: Visit, given: ById) -> Response:
    info = await visit.app.jobs.get(given.id)
    run_id = info.args.get("run") if isinstance(info.args, dict) else None
    return render(
        visit,
        "job",
        job=info,
        predecessors=await visit.run(search.summaries([info.parent_id] if info.parent_id else [])),
        successors=await visit.run(
            search.summaries(await visit.run(related_jobs.successors(info)))
        ),
        most_successors=related_jobs.MOST,
        trace_id=await visit.run(related_jobs.trace_id(info.id)),
        conversation=isinstance(run_id, str) and await visit.run(runs.conversation_of(run_id)),
    )
