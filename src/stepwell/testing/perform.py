"""Running one job or one chunk, and nothing else."""

from collections.abc import Sequence
from typing import Any

from stepwell.errors import ClaimLost, InvalidInput
from stepwell.queue import checks
from stepwell.queue.jobs.new_job import NewJob, require_job
from stepwell.runtime.app import App, core_of
from stepwell.runtime.chunks.worker import ChunkWorker
from stepwell.runtime.worker import Worker
from stepwell.testing import scheduling
from stepwell.testing.job_runner import JobRunner, open_runner
from stepwell.testing.outcomes import Attempted

_DEFAULT_MAX_ATTEMPTS = 20


async def perform(app: App, job: NewJob, attempt: int) -> Any:
    __tracebackhide__ = True
    check(app, job, attempt)
    [attempted] = await _run(app, [job], attempt)
    if attempted.error is not None:
        raise attempted.error
    return attempted.value


async def perform_chunk(app: App, jobs: Sequence[NewJob], attempt: int) -> list[Any]:
    workers = [check(app, job, attempt) for job in jobs]
    if len(set(workers)) != 1 or not isinstance(worker := workers[0], ChunkWorker):
        raise InvalidInput("perform_chunk takes one or more jobs, all of one chunk worker")
    checks.integer(f"the number of jobs for {worker.name}", len(jobs), 1, worker.size)
    attempts = await _run(app, jobs, attempt)
    return [each.value if each.error is None else each.error for each in attempts]


def check(app: App, job: NewJob, attempt: int) -> Worker[..., Any]:
    registry = core_of(app).registry
    if require_job(job).worker not in registry:
        checks.one_of("worker", job.worker, registry.names)
    spec = _complete(app, job).spec
    checks.integer("attempt", attempt, 1, spec.get("max_attempts", _DEFAULT_MAX_ATTEMPTS))
    return registry[job.worker]


def _complete(app: App, job: NewJob) -> NewJob:
    worker = core_of(app).registry[job.worker]
    return core_of(app).enqueuer.complete(job, worker.definition) if "given" in job.spec else job


async def _run(app: App, jobs: Sequence[NewJob], attempt: int) -> list[Attempted]:
    async with open_runner(app, {_complete(app, job).queue for job in jobs}) as runner:
        refs = await app.enqueue_many([job.options(unique=None, sequence=None) for job in jobs])
        return await run_enqueued(runner, [ref.id for ref in refs], attempt)


async def run_enqueued(runner: JobRunner, ids: Sequence[int], attempt: int) -> list[Attempted]:
    found = [await runner.pool.run(scheduling.at_attempt(job_id, attempt)) for job_id in ids]
    attempts = await runner.run([job for job in found if job])
    if taken := set(ids) - {each.id for each in attempts}:
        raise ClaimLost(f"a node took job {min(taken)} first: stop it before you call perform")
    return attempts
