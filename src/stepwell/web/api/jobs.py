"""Finding and steering jobs."""

import json
from dataclasses import dataclass
from typing import Annotated, Any, cast

from pydantic import BeforeValidator, Field

from stepwell.queue.admin.job_admin import JobInfo
from stepwell.queue.admin.job_filter import Filter, Selection
from stepwell.queue.jobs.states import State
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import ById, Given, Id, Limit, Moment
from stepwell.web.reads.search import Found, search
from stepwell.web.request_context import Visit

endpoints = Endpoints()


@dataclass(frozen=True)
class Changed:
    changed: int


def _parsed(value: object) -> object:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ValueError('write it as JSON, such as {"user_id": 7}') from None


class JobFilter(Given):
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
        """An empty list that was given stays, and so matches nothing."""
        parts = [name for name in JobFilter.model_fields if name in self.model_fields_set]
        return cast(Filter, {name: getattr(self, name) for name in parts})


class JobSearch(JobFilter):
    limit: Limit = 50
    cursor: str | None = None


class ManyJobs(JobFilter):
    everything: bool = False
    """Must be true if there is no filter."""


@endpoints("GET", "/api/jobs")
async def list_jobs(visit: Visit, given: JobSearch) -> Found:
    """Find jobs, the newest first."""
    return await search(visit.app.database, Selection(given.filter()), given.limit, given.cursor)


@endpoints("GET", "/api/jobs/{id}")
async def get_job(visit: Visit, given: ById) -> JobInfo:
    """A job, with its arguments, errors and result."""
    return await visit.app.jobs.get(given.id)


@endpoints("POST", "/api/jobs/{id}/retry")
async def retry_job(visit: Visit, given: ById) -> Changed:
    """Make a job due now."""
    return Changed(int(await visit.app.jobs.retry(given.id)))


@endpoints("POST", "/api/jobs/{id}/cancel")
async def cancel_job(visit: Visit, given: ById) -> Changed:
    """End a job now."""
    return Changed(int(await visit.app.jobs.cancel(given.id)))


@endpoints("DELETE", "/api/jobs/{id}")
async def delete_job(visit: Visit, given: ById) -> Changed:
    """Remove a job, also from history."""
    await visit.app.jobs.delete(given.id)
    return Changed(1)


@endpoints("POST", "/api/jobs/retry")
async def retry_jobs(visit: Visit, given: ManyJobs) -> Changed:
    """Retry every job that matches."""
    return Changed(await visit.app.jobs.retry_many(everything=given.everything, **given.filter()))


@endpoints("POST", "/api/jobs/cancel")
async def cancel_jobs(visit: Visit, given: ManyJobs) -> Changed:
    """Cancel every job that matches."""
    return Changed(await visit.app.jobs.cancel_many(everything=given.everything, **given.filter()))


@endpoints("POST", "/api/jobs/delete")
async def delete_jobs(visit: Visit, given: ManyJobs) -> Changed:
    """Delete every job that matches."""
    return Changed(await visit.app.jobs.delete_many(everything=given.everything, **given.filter()))
