"""Finding and reading jobs."""

import json
import re
from typing import Annotated, Any, cast

from pydantic import BeforeValidator, Field

from stepwell.queue import exact_json
from stepwell.queue.admin.job_filter import Filter
from stepwell.queue.admin.job_info import JobInfo
from stepwell.queue.jobs.states import State
from stepwell.runtime.client.search import JobPage
from stepwell.web.endpoint import Endpoints
from stepwell.web.params import ById, Id, Key, Limit, Moment, Name, Params
from stepwell.web.reads import related_jobs
from stepwell.web.reads.failing import FailingJobs
from stepwell.web.request_context import RequestContext

endpoints = Endpoints()


def _parsed(value: object) -> object:
    try:
        return exact_json.loads(value) if isinstance(value, str) else value
    except (json.JSONDecodeError, RecursionError):
        raise ValueError('write it as JSON, such as {"user_id": 7}') from None


def _unmarked(value: object) -> object:
    """An id may be pasted as the pages write it, such as #7."""
    return value.strip().removeprefix("#") if isinstance(value, str) else value


def _split(values: object) -> object:
    if not isinstance(values, list):
        return values
    lists = (re.split(r"[\s,]+", v.strip(" ,")) if isinstance(v, str) else [v] for v in values)
    return [_unmarked(value) for each in lists for value in each]


class JobFilter(Params):
    """A job must meet every part."""

    ids: Annotated[list[Id], BeforeValidator(_split)] = Field(default_factory=list)
    """In a query, they may also be joined by commas."""
    state: list[State] = Field(default_factory=list)
    queue: list[Name] = Field(default_factory=list)
    worker: list[Name] = Field(default_factory=list)
    partition: Name = Field(default_factory=str)
    workflow: Annotated[Id | None, BeforeValidator(_unmarked)] = None
    conversation: Key = Field(default_factory=str)
    """The jobs of its runs, and of their sub-agents."""
    run: Key = Field(default_factory=str)
    failing: bool | None = None
    """Discarded, or being tried again after an attempt that failed."""
    error: list[Key] = Field(default_factory=list)
    """Failing, with a last error of one of these types."""
    tags: list[Name] = Field(default_factory=list)
    """All of these."""
    args: Annotated[dict[str, Any] | None, BeforeValidator(_parsed)] = None
    """At least these arguments, with these values. In a query, as JSON text."""
    created_after: Moment | None = None
    """In UTC, unless it names a zone."""
    created_before: Moment | None = None

    def given(self) -> dict[str, Any]:
        """Returns the fields that were given. An empty list is kept, and so matches nothing."""
        parts = [name for name in JobFilter.model_fields if name in self.model_fields_set]
        return {name: getattr(self, name) for name in parts}

    async def filter(self, ctx: RequestContext) -> Filter:
        """The queue knows nothing of conversations, but each job of a run has it as its subject."""
        parts = self.given()
        if run := parts.pop("run", None):
            parts["subject"] = [run]
        if conversation := parts.pop("conversation", None):
            runs = await ctx.run(related_jobs.runs_within(conversation))
            parts["subject"] = [each for each in runs if run in (None, each)]
        return cast(Filter, parts)


class JobSearch(JobFilter):
    limit: Limit = 50
    cursor: str | None = None


@endpoints("GET", "/api/jobs")
async def list_jobs(ctx: RequestContext, params: JobSearch) -> JobPage:
    """Find jobs, the newest first."""
    chosen = await params.filter(ctx)
    return await ctx.app.jobs.search(limit=params.limit, cursor=params.cursor, **chosen)


@endpoints("GET", "/api/failures")
async def count_failures(ctx: RequestContext, params: Params) -> FailingJobs:
    """The jobs that are retrying or discarded, as last counted, by queue, worker and error."""
    return await ctx.site.failing.wait()


@endpoints("GET", "/api/jobs/{id}")
async def get_job(ctx: RequestContext, params: ById) -> JobInfo:
    """A job, with its arguments, errors and result."""
    return await ctx.app.jobs.get(params.id)
