"""Running jobs, one job or chunk at a time, until none is due."""

import math
from collections import Counter
from collections.abc import Collection

from stepwell.queue import checks
from stepwell.runtime.app import App, core_of
from stepwell.runtime.chunks.worker import ChunkWorker
from stepwell.testing import scheduling
from stepwell.testing.job_runner import open_runner
from stepwell.testing.outcomes import Attempted, Drained


async def drain(
    app: App,
    only: Collection[str] | None,
    scheduled: bool | checks.Duration,
    raise_errors: bool,
    limit: int,
) -> Drained:
    __tracebackhide__ = True
    checks.integer("limit", limit, 1)
    core = core_of(app)
    queues, time_left = list(core.node_limits(only)), _seconds_ahead(scheduled)
    attempts: list[Attempted] = []
    async with open_runner(app, queues) as runner:
        while job := await runner.pool.run(scheduling.first(queues, core.registry)):
            if job.due_in > 0:
                if (seconds := min(job.due_in, time_left)) == 0:
                    break
                await runner.pool.run(scheduling.pass_time(queues, seconds))
                time_left -= seconds
            elif len(attempts) >= limit:
                raise _endless(attempts)
            else:
                jobs = [job]
                if isinstance(worker := core.registry[job.worker], ChunkWorker):
                    jobs += await runner.pool.run(scheduling.companions(job, worker.size - 1))
                attempts += (latest := await runner.run(jobs))
                if raise_errors:
                    _raise_first_error(latest)
    return Drained.of(attempts)


def _raise_first_error(attempts: list[Attempted]) -> None:
    __tracebackhide__ = True
    for attempted in attempts:
        if (error := attempted.error) is not None:
            where = f"job {attempted.id} ({attempted.worker}), attempt {attempted.attempt}"
            error.add_note(f"in {where}; drain(raise_errors=False) would go on")
            raise error


def _seconds_ahead(scheduled: bool | checks.Duration) -> float:
    if isinstance(scheduled, bool):
        return math.inf if scheduled else 0
    return checks.seconds("scheduled", scheduled)


def _endless(attempts: list[Attempted]) -> AssertionError:
    counts = Counter((each.worker, each.outcome) for each in attempts).most_common(5)
    most = ", ".join(f"{worker} {outcome} {count:,} times" for (worker, outcome), count in counts)
    return AssertionError(
        f"jobs are still due after {len(attempts):,} attempts ({most}): if they do end, raise "
        "limit=; if they recur for ever, give scheduled= a duration"
    )
