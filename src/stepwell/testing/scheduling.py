"""Statements, for tests only, that choose the next job to run and that simulate passing time.

They may run in a transaction that wraps the test, in which `now()` stands still.
"""

from collections.abc import Collection
from typing import NamedTuple

from stepwell.queue.db.statement import Rows, Statement, nothing
from stepwell.queue.lifecycle.claim import SUSPECT_AFTER_RESCUES
from stepwell.queue.lifecycle.cursor import Range
from stepwell.queue.lifecycle.exchange import FairClaimRequest
from stepwell.queue.lifecycle.lanes import LaneRequest
from stepwell.runtime.registry import Registry

_COLUMNS = """
    id, queue, worker, partition, priority, {schema}.to_micros(run_at), rescues,
    date_part('epoch', run_at - statement_timestamp())
"""


class Candidate(NamedTuple):
    id: int
    queue: str
    worker: str
    partition: str
    priority: int
    run_at: int
    rescues: int
    due_in: float

    def claim_request(self) -> FairClaimRequest:
        """Returns a claim request whose range holds only this job."""
        position = (self.run_at, self.id)
        suspect = self.rescues >= SUSPECT_AFTER_RESCUES
        lane = LaneRequest(self.partition, [Range(self.priority, position, position)])
        return FairClaimRequest(self.queue, 1, [lane], None, suspect)


def first(queues: Collection[str], workers: Registry) -> Statement[Candidate | None]:
    """Selects the due job that a node would claim first, or else the next job to fall due."""
    return Statement(
        f"""
        select {_COLUMNS} from {{schema}}.live_jobs
        where token is null and waiting_for = 0
          and queue = any(%(queues)s::text[])
          and queue not in (select name from {{schema}}.queues where paused)
          and (worker = any(%(workers)s::text[]) or worker ^@ any(%(prefixes)s::text[]))
        order by greatest(run_at, statement_timestamp()), priority, run_at, id
        limit 1
        for update skip locked
        """,
        {"queues": list(queues), "workers": workers.names, "prefixes": workers.prefixes},
        _read,
    )


def companions(job: Candidate, most: int) -> Statement[list[Candidate]]:
    """Selects the due jobs that would share a chunk with `job`."""
    return Statement(
        f"""
        select {_COLUMNS} from {{schema}}.live_jobs
        where token is null and waiting_for = 0 and run_at <= statement_timestamp()
          and rescues < %(suspect)s
          and queue = %(queue)s and worker = %(worker)s and id <> %(id)s
        order by priority, run_at, id
        limit %(most)s
        for update skip locked
        """,
        {**job._asdict(), "most": most, "suspect": SUSPECT_AFTER_RESCUES},
        lambda rows: [Candidate(*row) for row in rows],
    )


def at_attempt(job_id: int, attempt: int) -> Statement[Candidate | None]:
    """Make a new job due, as if all its attempts before this one had failed."""
    return Statement(
        f"""
        update {{schema}}.live_jobs
        set attempt = %(failed)s, failures = %(failed)s, run_at = statement_timestamp()
        where id = %(id)s
        returning {_COLUMNS}
        """,
        {"id": job_id, "failed": attempt - 1},
        _read,
    )


def pass_time(queues: Collection[str], seconds: float) -> Statement[None]:
    """Simulates `seconds` passing, by moving stored times back.

    Jobs, waits, rates and unique keys all move together, so that jobs enqueued afterwards are
    ordered as they would be in real time.
    """
    return Statement(
        """
        with aged as (
            update {schema}.tallies set value = (
                select jsonb_agg(jsonb_build_array(
                    (slice -> 0)::bigint - micros, (slice -> 1)::bigint - micros, slice -> 2
                ))
                from jsonb_array_elements(value) slice, cast(%(seconds)s * 1e6 as bigint) micros
            )
            where name ^@ 'rate '
        ), held as (
            update {schema}.unique_keys
            set expires_at = expires_at - make_interval(secs => %(seconds)s)
            where expires_at > statement_timestamp()
        ), waited as (
            update {schema}.waits set deadline = deadline - make_interval(secs => %(seconds)s)
            where job_id in (
                select id from {schema}.live_jobs where queue = any(%(queues)s::text[])
            )
        )
        update {schema}.live_jobs set run_at = run_at - passed, created_at = created_at - passed
        from make_interval(secs => %(seconds)s) passed
        where id in (
            select id from {schema}.live_jobs
            where queue = any(%(queues)s::text[]) and run_at > statement_timestamp()
            for update skip locked
        )
        """,
        {"queues": list(queues), "seconds": seconds},
        nothing,
    )


def _read(rows: Rows) -> Candidate | None:
    return Candidate(*rows[0]) if rows else None
