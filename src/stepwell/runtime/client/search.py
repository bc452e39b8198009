"""Finds jobs by any filter, within a time limit.

History has few indexes, so that finishing a job stays cheap. A search therefore walks each
table by descending id, a slice at a time, and stops when it has a page or its time is up. The
cursor records the position in each table, so that the next page skips nothing and repeats nothing.
"""

import re
import time
from dataclasses import dataclass, field
from datetime import datetime

from stepwell.errors import InvalidInput
from stepwell.queue.admin.job_conditions import CONDITIONS, Table
from stepwell.queue.admin.job_filter import Selection
from stepwell.queue.db.statement import Schema, Statement
from stepwell.queue.encryption.envelope import conceal
from stepwell.queue.jobs.states import ENDED, State
from stepwell.runtime.connections.database import Database

SECONDS = 0.08
SLICE = 10_000
# These parts parse each row's JSON, or look each row up, so their slices are smaller.
_COSTLY = ("args", "error", "workflow")
_COSTLY_SLICE = 1000
_INDEXED = ("ids", "partition", "subject")
_PREVIEW = 160
_TOP = 2**63 - 1
_CLAIMED = "id = any(array(select id from {schema}.live_jobs where node is not null))"
_DISCARDED = "state = 'discarded'"
_NOT_APART = "tableoid <> all(array(select to_regclass(unnest(%(apart)s::text[]))))"


@dataclass(frozen=True)
class JobSummary:
    """What a list shows of a job. Its size does not depend on the job's values."""

    id: int
    worker: str
    queue: str
    state: State
    attempt: int
    max_attempts: int
    args_preview: str
    """The start of the arguments' JSON."""
    last_error: str | None
    run_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    partition: str | None = None


@dataclass(frozen=True)
class JobPage:
    """The jobs that one search found, newest first."""

    jobs: list[JobSummary]
    next: str | None
    """Pass this as `cursor` to go on, even if `jobs` is short or empty. None at the end."""


@dataclass
class _Walk:
    table: str
    below: int
    """Every job from this id up has been examined. The value is 0 once the walk is complete."""
    among: str = "true"
    """An SQL condition that an index can answer."""
    also: str = "true"
    ids: list[int] = field(default_factory=list)


async def search(database: Database, chosen: Selection, limit: int, cursor: str | None) -> JobPage:
    walks = _walks(chosen, cursor)
    deadline = time.monotonic() + SECONDS
    while open_walks := _worth_going_on(walks, limit):
        for walk in open_walks:
            found, walk.below = await database.run(_slice(database.schema, walk, chosen, limit))
            walk.ids += found
        if time.monotonic() > deadline:
            break
    page = _newest(walks, limit)
    ends = [max({each + 1 for each in set(walk.ids) - set(page)} | {walk.below}) for walk in walks]
    following = ".".join(map(str, ends)) if any(ends) else None
    return JobPage(await database.run(summaries(page)), following)


def summaries(ids: list[int]) -> Statement[list[JobSummary]]:
    """Selects summaries of the jobs, newest first. Large arguments are not fetched."""
    return Statement(
        f"""
        select id, worker, queue, state, attempt, max_attempts,
               case when pg_column_size(args) < 8000 then left(args::text, {_PREVIEW}) else '…' end,
               left(concat_ws(': ', errors -> -1 ->> 'type', errors -> -1 ->> 'message'), 200),
               run_at, started_at, finished_at, partition
        from {{schema}}.jobs where id = any(%(ids)s::bigint[])
        order by id desc
        """,
        {"ids": ids},
        lambda rows: [
            JobSummary(*row[:6], conceal(row[6]), row[7] or None, *row[8:])  # type: ignore[call-arg]
            for row in rows
        ],
    )


def _walks(chosen: Selection, cursor: str | None) -> list[_Walk]:
    states = chosen.states
    live, kept, held, recent = _places(cursor)
    if not states - set(ENDED):
        live = 0
    if not states & set(ENDED):
        kept = held = recent = 0
    if "workflow" in chosen.params:
        kept = recent = 0
    # With a partition, that index gives the order, and a slice must not skip rows without limit.
    is_narrowed = states & set(ENDED) == {"discarded"} and "partition" not in chosen.params
    among = _DISCARDED if is_narrowed else "true"
    # Failed jobs are kept for long, so they are in the default partition, or held with their
    # workflow. Walking those partitions separately finds them at once, however many jobs have
    # completed since.
    return [
        _Walk("live_jobs", live, _CLAIMED if states == {"executing"} else "true"),
        _Walk("finished_jobs_default", kept, among),
        _Walk("finished_jobs_held", held, among),
        _Walk("finished_jobs", recent, among, also=_NOT_APART),
    ]


def _places(cursor: str | None) -> list[int]:
    if cursor is None:
        return [_TOP] * 4
    if not isinstance(cursor, str) or not re.fullmatch(r"([0-9]{1,19}\.){3}[0-9]{1,19}", cursor):
        raise InvalidInput("cursor must be the `next` of an earlier page")
    return [min(int(place), _TOP) for place in cursor.split(".")]


def _newest(walks: list[_Walk], limit: int) -> list[int]:
    return sorted({each for walk in walks for each in walk.ids}, reverse=True)[:limit]


def _worth_going_on(walks: list[_Walk], limit: int) -> list[_Walk]:
    """Returns the walks that may still find a job for this page."""
    page = _newest(walks, limit)
    oldest = page[-1] if len(page) == limit else 0
    return [walk for walk in walks if walk.below > oldest]


def _slice(
    schema: Schema, walk: _Walk, chosen: Selection, limit: int
) -> Statement[tuple[list[int], int]]:
    """Scans one slice, and gives the matching ids and the id at which the scan stopped.

    The filter is a selected column and not a condition of the scan, so the plan is the same walk
    down the index whatever the statistics say.
    """
    size = SLICE if chosen.params.keys().isdisjoint(_COSTLY) else _COSTLY_SLICE
    apart = [f"{schema.quoted}.finished_jobs_{name}" for name in ("default", "held")]
    return Statement(
        f"""
        select id, matches, place from (
            select id, matches, row_number() over () as place
            from ({_candidates(walk, chosen)} limit {size}) slice
        ) numbered
        where matches or place = {size}
        limit {limit}
        """,
        {**chosen.params, "below": walk.below, "apart": apart},
        lambda rows: (
            [job_id for job_id, matches, _ in rows if matches],
            rows[-1][0] if len(rows) == limit or (rows and rows[-1][2] == size) else 0,
        ),
    )


def _candidates(walk: _Walk, chosen: Selection) -> str:
    """The ids that are left for a walk, newest first, and whether each one matches."""
    table: Table = "live_jobs" if walk.table == "live_jobs" else "finished_jobs"
    if "workflow" in chosen.params:  # No table of jobs has an index for it.
        return f"""
            select job_id as id, exists (
                select from {{schema}}.{walk.table} job
                where id = member.job_id and {chosen.where(table, but=["workflow"])} offset 0
            ) as matches
            from {{schema}}.workflow_jobs member
            where workflow_id = %(workflow)s and job_id < %(below)s::bigint order by job_id desc
        """
    indexed = [part for part in _INDEXED if part in chosen.params]
    among = " and ".join([walk.among, *(CONDITIONS[part] for part in indexed)])
    return f"""
        select id, {chosen.where(table, but=indexed)} and {walk.also} as matches
        from {{schema}}.{walk.table} job where id < %(below)s::bigint and {among}
        order by {chosen.order("desc")}
    """
