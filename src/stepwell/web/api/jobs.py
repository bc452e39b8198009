"""Finding, retrying, cancelling and deleting jobs."""

import json
from dataclasses import dataclass
from typing import Annotated, Any, cast

from pydantic import BeforeValidator, Field

from stepwell.queue.admin.job_filter import Filter, Selection
from stepwell.queue.admin.job_info import JobInfo
from stepwell.queue.jobs.states import State
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import ById, Id, Limit, Moment, Params
from stepwell.web.reads.search import Found, search
from stepwell.web.request_context import RequestContext

endpoints = Endpoints()


@dataclass(frozen=True)
class Changed:
    changed: int


def _parsed(value: object) -> object:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ValueError('write it as JSON, such as {"user_id": 7}') from None


class JobFilter(Params):
    """A job must meet every part."""

    ids: list[Id] = Field(default_factory=list)
    state: list[State] = Field(default_factory=list)
    queue: list[str] = Field(default_factory=list)
    worker: list[str] = Field(default_factory=list)
    tags: list[str] = Field(default_factory=list)
    """All of these."""
    args: Annotated[dict[str, Any] | None, BeforeValidator(_parsed)] = None
    """At least these arguments, with these values. In a query, as JSON text."""
    created_after: Moment | None = None
    """In UTC, unless it names a zone."""
    created_before: Moment | None = None

    def filter(self) -> Filter:
        """Returns the fields that were given. An empty list is kept, and so matches nothing."""
        parts = [name for name in JobFilter.model_fields if name in self.model_fields_set]
        return cast(Filter, {name: getattr(self, name) for name in parts})


class JobSearch(JobFilter):
    limit: Limit = 50
    cursor: str | None = None


class ManyJobs(JobFilter):
    everything: bool = False
    """Must be true if there is no filter."""


@endpoints("GET", "/api/jobs")
async def list_jobs(ctx: RequestContext, params: JobSearch) -> Found:
    """Find jobs, the newest first."""
    return await search(ctx.database, Selection(params.filter()), params.limit, params.cursor)


@endpoints("GET", "/api/jobs/{id}")
async def get_job(ctx: RequestContext, params: ById) -> JobInfo:
    """A job, with its arguments, errors and result."""
    return await ctx.app.jobs.get(params.id)


@endpoints("POST", "/api/jobs/{id}/retry")
async def retry_job(ctx: RequestContext, params: ById) -> Changed:
    """Make a job due now."""
    return Changed(int(await ctx.app.jobs.retry(params.id)))


@endpoints("POST", "/api/jobs/{id}/cancel")
async def cancel_job(ctx: RequestContext, params: ById) -> Changed:
    """End a job now."""
    return Changed(int(await ctx.app.jobs.cancel(params.id)))


@endpoints("DELETE", "/api/jobs/{id}")
async def delete_job(ctx: RequestContext, params: ById) -> Changed:
    """Remove a job, also from history."""
    await ctx.app.jobs.delete(params.id)
    return Changed(1)


@endpoints("POST", "/api/jobs/retry")
async def retry_jobs(ctx: RequestContext, params: ManyJobs) -> Changed:
    """Retry every job that matches."""
    return Changed(await ctx.app.jobs.retry_many(everything=params.everything, **params.filter()))


@endpoints("POST", "/api/jobs/cancel")
async def cancel_jobs(ctx: RequestContext, params: ManyJobs) -> Changed:
    """Cancel every job that matches."""
    return Changed(await ctx.app.jobs.cancel_many(everything=params.everything, **params.filter()))


@endpoints("POST", "/api/jobs/delete")
async def delete_jobs(ctx: RequestContext, params: ManyJobs) -> Changed:
    """Delete every job that matches."""
    return Changed(await ctx.app.jobs.delete_many(everything=params.everything, **params.filter()))
