"""The list of jobs, and one job."""

import asyncio
import re
from datetime import datetime
from functools import partial
from typing import Any, Literal

from pydantic import ValidationInfo, field_validator
from starlette.responses import Response

from stepwell.queue.admin import shown
from stepwell.queue.admin.filter_words import described
from stepwell.queue.jobs.states import STATES
from stepwell.queue.storage import backlog
from stepwell.runtime.client import search
from stepwell.web.api.jobs import JobSearch, list_jobs
from stepwell.web.api.workflows import list_workflow_failures
from stepwell.web.endpoint import Endpoints
from stepwell.web.filter_form import FilterForm
from stepwell.web.params import ById
from stepwell.web.reads import job_facts, queues, related_jobs, workflow_failures
from stepwell.web.request_context import RequestContext
from stepwell.web.views import formats
from stepwell.web.views.rendering import render

endpoints = Endpoints()


class JobsPage(JobSearch):
    @field_validator("created_before")
    @classmethod
    def _in_order(cls, before: datetime | None, known: ValidationInfo) -> datetime | None:
        if before and (after := known.data.get("created_after")) and before < after:
            raise ValueError("it must be later than “Created after”")
        return before


class JobValue(ById):
    part: Literal["args", "result", "progress", "meta"]


_NOT_SUGGESTED = re.compile(r"\*|\.trial\.[0-9a-f]{12}\b")
"""A pattern for many workers, or the worker that each version of an agent has for its trials."""


@endpoints("GET", "/jobs")
async def jobs(ctx: RequestContext, form: FilterForm[JobsPage]) -> Response:
    found, job_counts, history = await asyncio.gather(
        form.find(partial(list_jobs, ctx)), ctx.site.job_counts.get(), ctx.site.history.get()
    )
    counts = dict.fromkeys(STATES, 0) | queues.count(job_counts or [])
    live_nodes = await ctx.run(backlog.live_nodes())
    workers = {name for node in live_nodes for name in node.workers}
    return render(
        ctx,
        "jobs",
        form=form,
        params=form.params,
        query=form.query(),
        filter_words=described(form.params.given()),
        found=found,
        facts=await ctx.run(job_facts.of(job.id for job in found.jobs)) if found else {},
        counts=counts | (history.counts if history else {}),
        estimated=["completed"] if history and not history.exact else [],
        queues=sorted({name for node in live_nodes for name in node.queues}),
        workers=sorted(name for name in workers if not _NOT_SUGGESTED.search(name)),
    )


@endpoints("GET", "/jobs/{id}")
async def job(ctx: RequestContext, params: ById) -> Response:
    info = await ctx.app.jobs.get(params.id)
    failed = await _failed_workflow(ctx, info.workflow_id) if info.errors else None
    named = [info, *failed["causes"]] if failed else [info]
    return render(
        ctx,
        "job",
        job=info,
        predecessors=await ctx.run(search.summaries([info.parent_id] if info.parent_id else [])),
        successors=await ctx.run(search.summaries(await ctx.run(related_jobs.successors(info)))),
        most_successors=related_jobs.MOST,
        trace_id=await ctx.run(related_jobs.trace_id(info.id)),
        failed=failed,
        facts=await ctx.run(job_facts.of(each.id for each in named)),
    )


@endpoints("GET", "/jobs/{id}/{part}")
async def job_value(ctx: RequestContext, params: JobValue) -> Response:
    info = await ctx.app.jobs.get(params.id)
    return render(
        ctx,
        "job_value",
        title="Arguments" if params.part == "args" else params.part.capitalize(),
        text=formats.json(info.to_json()[params.part]),
        back=(f"{info.worker} #{info.id}", ctx.link("jobs", info.id)),
    )


async def _failed_workflow(ctx: RequestContext, workflow_id: int | None) -> dict[str, Any] | None:
    """What a job's page needs to offer the retry of its workflow, if that has failed jobs."""
    if workflow_id is None or not await ctx.run(workflow_failures.has_failed_jobs(workflow_id)):
        return None
    return {
        "attempts": await ctx.run(shown.failed_attempts(workflow_id)),
        "workflow": await ctx.app.workflows.get(workflow_id),
        "causes": await list_workflow_failures(ctx, ById(id=workflow_id)),
    }
