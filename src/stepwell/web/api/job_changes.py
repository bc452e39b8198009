"""Retrying, cancelling and deleting jobs: one, those that were shown, or all that match."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated
from uuid import UUID

from pydantic import Field

from stepwell.errors import InvalidInput
from stepwell.queue.admin import previews, shown
from stepwell.queue.admin.job_admin import Change
from stepwell.queue.admin.job_filter import Selection
from stepwell.queue.admin.previews import Applied, Preview
from stepwell.queue.jobs.states import State
from stepwell.web.api.jobs import JobFilter
from stepwell.web.endpoint import Endpoints
from stepwell.web.failures import NotAsShown
from stepwell.web.params import ById, Params
from stepwell.web.reads import job_facts
from stepwell.web.request_context import RequestContext

endpoints = Endpoints()

_MOST_NAMED = 3


@dataclass(frozen=True)
class Changed:
    changed: int


class Standing(Params):
    state: State
    attempt: Annotated[int, Field(ge=0, lt=2**31)]


class ShownJob(Standing, ById):
    pass


class OneJob(ById):
    shown: Standing | None = None
    """The job as you saw it. If it has changed since, nothing is done, and the status is 409."""

    def shown_jobs(self) -> list[ShownJob]:
        return [ShownJob(id=self.id, **dict(self.shown))] if self.shown else []


class Matching(JobFilter):
    everything: bool = False
    """Must be true if there is no filter."""


class ManyJobs(Matching):
    shown: Annotated[list[ShownJob], Field(max_length=1000)] = Field(default_factory=list)
    """In place of a filter, jobs as you saw them. If any has changed since, nothing is done, and
    the status is 409."""


class NewPreview(Matching):
    change: Change


class Applying(Params):
    id: UUID
    state: list[State]
    """Which of the preview's states to change."""


@endpoints("POST", "/api/jobs/{id}/retry")
async def retry_job(ctx: RequestContext, params: OneJob) -> Changed:
    """Make a job due now. If its run no longer awaits it, the status is 409."""
    if run_id := (await _left_behind(ctx, [params.id])).get(params.id):
        raise NotAsShown(f"run {run_id} no longer awaits job {params.id}: resume it if it failed")
    if params.shown:
        return await _change_shown(ctx, "retry", params.shown_jobs())
    return Changed(int(await ctx.app.jobs.retry(params.id)))


@endpoints("POST", "/api/jobs/{id}/cancel")
async def cancel_job(ctx: RequestContext, params: OneJob) -> Changed:
    """End a job now."""
    if params.shown:
        return await _change_shown(ctx, "cancel", params.shown_jobs())
    return Changed(int(await ctx.app.jobs.cancel(params.id)))


@endpoints("DELETE", "/api/jobs/{id}")
async def delete_job(ctx: RequestContext, params: OneJob) -> Changed:
    """Remove a job, also from history."""
    if params.shown:
        return await _change_shown(ctx, "delete", params.shown_jobs())
    await ctx.app.jobs.delete(params.id)
    return Changed(1)


@endpoints("POST", "/api/jobs/retry")
async def retry_jobs(ctx: RequestContext, params: ManyJobs) -> Changed:
    """Retry every job that matches, except those that their runs no longer await."""
    return await _change_many(ctx, "retry", params)


@endpoints("POST", "/api/jobs/cancel")
async def cancel_jobs(ctx: RequestContext, params: ManyJobs) -> Changed:
    """Cancel every job that matches."""
    return await _change_many(ctx, "cancel", params)


@endpoints("POST", "/api/jobs/delete")
async def delete_jobs(ctx: RequestContext, params: ManyJobs) -> Changed:
    """Delete every job that matches."""
    return await _change_many(ctx, "delete", params)


@endpoints("POST", "/api/previews")
async def take_preview(ctx: RequestContext, params: NewPreview) -> Preview:
    """Note which jobs a change would reach now, and count them by state. No job is changed."""
    return await _preview(ctx, params.change, params)


@endpoints("POST", "/api/previews/{id}/apply")
async def apply_preview(ctx: RequestContext, params: Applying) -> Applied:
    """Make a preview's change, once, to those of its jobs that have not changed since."""
    return await previews.apply(ctx.run, str(params.id), params.state, ctx.database.notify)


async def _preview(ctx: RequestContext, how: Change, params: Matching) -> Preview:
    chosen = Selection(await params.filter(ctx))
    if chosen.is_everything and not params.everything:
        raise InvalidInput('give a filter, or "everything": true')
    leave_out = job_facts.LEFT_BEHIND if how == "retry" else "false"
    return await previews.take(ctx.run, how, chosen, leave_out)


async def _left_behind(ctx: RequestContext, job_ids: list[int]) -> dict[int, str]:
    facts = await ctx.run(job_facts.of(job_ids))
    return {job_id: each.left_by for job_id, each in facts.items() if each.left_by}


async def _retry_matching(ctx: RequestContext, params: Matching) -> Changed:
    """As in `retry_many`, a completed job runs again only if `state` or `ids` names it."""
    preview = await _preview(ctx, "retry", params)
    if not preview.counts:
        return Changed(0)
    states = [each for each in preview.counts if each != "completed" or params.state or params.ids]
    return Changed((await previews.apply(ctx.run, preview.id, states, ctx.database.notify)).changed)


async def _change_many(ctx: RequestContext, how: Change, params: ManyJobs) -> Changed:
    if "shown" in params.model_fields_set:
        if params.model_fields_set != {"shown"}:
            raise InvalidInput("shown: it names the jobs, so give no filter with it")
        left = await _left_behind(ctx, [job.id for job in params.shown]) if how == "retry" else {}
        return await _change_shown(ctx, how, [job for job in params.shown if job.id not in left])
    if how == "retry":
        return await _retry_matching(ctx, params)
    change = getattr(ctx.app.jobs, f"{how}_many")
    return Changed(await change(everything=params.everything, **await params.filter(ctx)))


async def _change_shown(ctx: RequestContext, how: Change, jobs: Sequence[ShownJob]) -> Changed:
    standings = [(job.id, job.state, job.attempt) for job in jobs]
    changed, moved = await ctx.run(shown.change_jobs(how, standings, ctx.database.notify))
    if news := [_news(job, moved[job.id]) for job in jobs if job.id in moved]:
        more = f", and {len(news) - _MOST_NAMED:,} more have changed" if news[_MOST_NAMED:] else ""
        raise NotAsShown(", ".join(news[:_MOST_NAMED]) + more)
    return Changed(changed)


def _news(job: ShownJob, state: State | None) -> str:
    if state is None:
        return f"job {job.id} is gone"
    if state == job.state:
        return f"job {job.id} has had another attempt"
    return f"job {job.id} is now {state}"
