"""A bulk change in two steps: noting and counting the jobs that match, then changing only those."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from stepwell.errors import NotFound
from stepwell.queue.admin.job_admin import Change
from stepwell.queue.admin.job_conditions import STATE_IN
from stepwell.queue.admin.job_filter import BATCH, BATCH_BYTES, SIZE, Selection
from stepwell.queue.db.statement import Statement, nothing, scalar
from stepwell.queue.jobs.states import ENDED, STATES, State

Runner = Callable[[Statement[Any]], Awaitable[Any]]

_JOBS_PER_READ = 100_000
_OUT_OF_REACH: dict[Change, Collection[str]] = {
    "retry": ("executing",),
    "cancel": ENDED,
    "delete": (),
}


@dataclass(frozen=True)
class Preview:
    id: str
    counts: dict[State, int]
    """The jobs that match, by state. States that the change cannot reach are left out."""
    dependants: int
    """How many waiting jobs need those jobs, and so would be cancelled with them."""
    left_out: int
    """How many more jobs match, but are not counted, since the change would do them no good."""


@dataclass(frozen=True)
class Applied:
    changed: int
    skipped: int
    """The jobs that had changed since the preview, or that the change was refused for."""


async def take(run: Runner, how: Change, chosen: Selection, leave_out: str = "false") -> Preview:
    """Notes the jobs that match now. The note is kept for at least an hour, or until it is used.

    `leave_out` is an SQL condition on a job that has ended.
    """
    await run(_forget_old())
    preview_id, counts, before = str(uuid4()), Counter[State | None](), 2**63 - 1
    while True:
        noted = await run(_note(preview_id, how, chosen, leave_out, before))
        counts.update({state: count for state, count, _ in noted})
        if sum(count for _, count, _ in noted) < _JOBS_PER_READ:
            break
        before = min(oldest for _, _, oldest in noted)
    dependants = 0 if how == "retry" else await run(_count_dependants(preview_id))
    by_state = {state: counts[state] for state in STATES if counts[state]}
    return Preview(preview_id, by_state, dependants, left_out=counts[None])


async def apply(run: Runner, preview_id: str, states: Collection[State], notify: bool) -> Applied:
    """Changes the noted jobs that were in these states, and have kept their state and attempt."""
    step = Statement(
        "select * from {schema}.apply_preview(%(id)s::uuid, %(states)s::text[], %(notify)s)",
        {"id": preview_id, "states": list(states), "notify": notify},
        lambda rows: rows[0],
    )
    parts = []
    while (part := await run(step))[1] is not None:
        parts.append(part)
    if not parts:
        raise NotFound("that preview has been used, has expired or holds no job: take another")
    changed, chosen = map(sum, zip(*parts, strict=True))
    return Applied(changed, chosen - changed)


def _note(
    preview_id: str, how: Change, chosen: Selection, leave_out: str, before: int
) -> Statement[Any]:
    # It reads from the newest job back, so jobs that keep arriving cannot keep it going. A change
    # copies its jobs' values while it holds their locks, so a row of large jobs is short.
    stored = " union all ".join(
        f"""
        select id, {state} as state, attempt, {SIZE} as size,
               {leave_out if table == "finished_jobs" else "false"} as is_left_out
        from {{schema}}.{table} job where {chosen.where(table)}
        """
        for table, state in STATE_IN.items()
    )
    return Statement(
        f"""
        with matching as materialized (
            select *, (row_number() over by_id - 1) / {BATCH}
                      + div(sum(size) over by_id, {BATCH_BYTES}) as part
            from (
                select * from ({stored}) job
                where id < %(before)s::bigint and state <> all(%(out_of_reach)s::text[])
                order by id desc limit {_JOBS_PER_READ}
            ) newest
            window by_id as (order by id)
        ), noted as (
            insert into {{schema}}.previews (id, first_job, change, job_ids, states, attempts)
            select %(preview)s::uuid, min(id), %(how)s,
                   array_agg(id), array_agg(state), array_agg(attempt)
            from matching where not is_left_out group by part
        )
        select case when not is_left_out then state end, count(*), min(id) from matching group by 1
        """,
        {
            **chosen.params,
            "preview": preview_id,
            "how": how,
            "before": before,
            "out_of_reach": list(_OUT_OF_REACH[how]),
        },
        list,
    )


def _count_dependants(preview_id: str) -> Statement[int]:
    return Statement(
        """
        select coalesce(cardinality({schema}.dependants(array(
            select distinct unnest(job.join_ids)
            from {schema}.previews part join {schema}.live_jobs job on job.id = any(part.job_ids)
            where part.id = %(id)s::uuid and job.workflow_id is not null
        ))), 0)
        """,
        {"id": preview_id},
        scalar,
    )


def _forget_old() -> Statement[None]:
    # A preview goes whole, although its rows were written at different times.
    return Statement(
        """
        delete from {schema}.previews
        where id in (select id from {schema}.previews where created_at < now() - interval '1 hour')
        """,
        {},
        nothing,
    )
