"""What the list of jobs shows: one page of a search, and its filters."""

import re
import time
from collections.abc import Iterable
from typing import Any, cast, get_args

from django.db import connections
from django.http import QueryDict

from stepwell import Filter, JobPage, Jobs, JobSummary, State
from stepwell.display import show_text
from stepwell.django import conf
from stepwell.django.admin.changes import ShownJob
from stepwell.django.task_names import PREFIX, RESULT_ID
from stepwell.queue.checks import MAX_NAME_LENGTH

FILTERS = ("state", "queue", "worker")
SECONDS = 0.5
"""For how long one request goes on searching to fill its page."""


def search(jobs: Jobs, query: QueryDict, size: int) -> JobPage:
    filter, deadline = _filter(query), time.monotonic() + SECONDS
    found: list[JobSummary] = []
    cursor = query.get("cursor") or None
    while True:
        page = jobs.search_sync(limit=size - len(found), cursor=cursor, **filter)
        found, cursor = found + page.jobs, page.next
        if cursor is None or len(found) == size or time.monotonic() >= deadline:
            return JobPage(sorted(found, key=lambda job: -job.id), cursor)


def published_workers() -> list[tuple[str, str]]:
    """The name and the queue of each worker that a node has published."""
    schema = conf.schema().replace('"', '""')
    with connections[conf.alias()].cursor() as cursor:
        cursor.execute(f'select name, queue from "{schema}".workers')
        return list(cursor.fetchall())


def context(
    page: JobPage, query: QueryDict, published: Iterable[tuple[str, str]]
) -> dict[str, Any]:
    # Only a full scan could find every name that jobs have.
    known = [*published, *((job.worker, job.queue) for job in page.jobs)]
    names = {
        "state": get_args(State),
        "queue": sorted({queue for _, queue in known}),
        "worker": sorted({worker for worker, _ in known if not worker.endswith("*")}),
    }
    return {
        "rows": [_row(job) for job in page.jobs],
        "filters": {name: _choices(query, name, names[name]) for name in FILTERS},
        "kept": {name: query[name] for name in FILTERS if query.get(name)},
        "searched": query.get("q", ""),
        "newest": query.get("cursor") and _link(query),
        "older": page.next and _link(query, cursor=page.next),
    }


def _filter(query: QueryDict) -> Filter:
    filter: dict[str, Any] = {name: query[name] for name in FILTERS if query.get(name)}
    if text := query.get("q", "").strip():
        if result_id := RESULT_ID.fullmatch(text):
            filter["ids"] = [int(result_id[1])]
        elif re.fullmatch(r"[0-9#,\s]+", text):
            # No id has 20 digits, so the rest of a longer number changes nothing.
            ids = (int(each[:20]) for each in re.findall("[0-9]+", text))
            filter["ids"] = [each for each in ids if each < 2**63]
        else:
            names = [text, PREFIX + text] if len(PREFIX + text) <= MAX_NAME_LENGTH else [text]
            filter["worker"] = [name for name in names if filter.get("worker", name) == name]
    return cast(Filter, filter)


def _row(job: JobSummary) -> dict[str, Any]:
    # Numbers are given as text, which Django does not localize.
    return {
        "id": str(job.id),
        "shown": str(ShownJob.of(job)),
        "worker": show_text(job.worker),
        "queue": show_text(job.queue),
        "state": job.state,
        "attempt": f"{job.attempt} of {job.max_attempts}",
        "args": show_text(job.args_preview),
        "error": show_text(job.last_error or ""),
        "time": job.finished_at or (job.started_at if job.state == "executing" else job.run_at),
    }


def _choices(query: QueryDict, filter: str, names: Iterable[str]) -> list[dict[str, Any]]:
    chosen = query.get(filter, "")
    return [
        {
            "display": show_text(name) or "All",
            "selected": name == chosen,
            "query_string": _link(query, **{filter: name}),
        }
        for name in dict.fromkeys(["", *names, chosen])
    ]


def _link(query: QueryDict, **changes: str) -> str:
    params = {name: query.get(name) for name in (*FILTERS, "q")} | changes
    link = QueryDict(mutable=True)
    link.update({name: value for name, value in params.items() if value})
    return f"?{link.urlencode()}"
