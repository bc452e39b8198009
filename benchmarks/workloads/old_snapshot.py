"""A steady flow of jobs: first free, then under a snapshot that keeps every dead row."""

import asyncio
import operator
import time
from typing import NamedTuple

from benchmarks.observer import Observer
from benchmarks.rig import Figures, Rig
from benchmarks.systems.contract import Jobs
from benchmarks.workloads.throughput import BATCH

BACKLOG = 5000
PLOT_POINTS = 60
SAMPLE_SECONDS = 0.25
MIN_SAMPLES = 9  # The server publishes its statistics only once a second.
STATISTICS = """
    select coalesce(sum(calls), 0)::bigint, coalesce(sum(total_time), 0),
        (select blks_hit + blks_read from pg_stat_database where datname = current_database())
    from pg_stat_user_functions where schemaname = 'stepwell' and funcname = '{}'
"""


class Sample(NamedTuple):
    started: int
    claims: int
    claim_ms: float
    blocks: int


async def flow(
    rig: Rig, free_jobs: int, jobs: int, tail: int, seconds: int, limited: bool = False
) -> Figures:
    database = await rig.observer.value("select current_database()")
    await rig.observer.execute(f"alter database {database} set track_functions = 'pl'")
    queue = await (rig.jobs(limited=True) if limited else rig.jobs())
    await queue.work()
    samples: list[Sample] = []
    rig.tasks.create_task(keep_sampling(rig, "claim_fairly" if limited else "claim", samples))

    free = await feed(rig, queue, free_jobs, seconds / 6)
    holder = await Observer.connect(rig.observer.url)
    await holder.execute("begin isolation level repeatable read")
    await holder.execute("select 1")
    held = await feed(rig, queue, jobs, seconds)
    await holder.execute("commit")  # Raises if the snapshot was lost on the way.
    await rig.verify(queue, held.stop + BACKLOG)

    warm, last = free[len(free) // 10 :], held[-tail:]
    return {
        "held_jobs": len(held),
        "held_share": len(held) / jobs,
        "free_per_s": rig.tally.rate(warm.start, warm.stop),
        "last_per_s": rig.tally.rate(last.start, last.stop),
        "free_claim_ms": claim_time(samples, warm),
        "last_claim_ms": claim_time(samples, last),
        # Wide windows, because a safety scan runs more rarely as it gets slower.
        "early_blocks": blocks_per_job(samples, held[len(held) // 20 : len(held) * 3 // 20]),
        "late_blocks": blocks_per_job(samples, held[len(held) * 3 // 4 :]),
        "curve": curve(rig, held),
    }


async def feed(rig: Rig, queue: Jobs, jobs: int, seconds: float) -> range:
    """Keep a small backlog topped up. Returns the timed jobs' places in the tally.

    The last backlog is extra and untimed: it drains with no inserts beside it, and so faster.
    """
    first = fed = len(rig.tally)
    stop = first + jobs + BACKLOG
    deadline = time.perf_counter() + seconds
    while fed < stop and (fed <= first + BACKLOG or time.perf_counter() < deadline):
        size = min(BATCH, stop - fed)
        await queue.insert(size)
        fed += size
        await rig.tally.reach(fed - BACKLOG)
    await rig.finish(queue, fed)
    return range(first, fed - BACKLOG)


async def keep_sampling(rig: Rig, function: str, samples: list[Sample]) -> None:
    while True:
        samples.append(Sample(len(rig.tally), *await rig.observer.row(STATISTICS.format(function))))
        await asyncio.sleep(SAMPLE_SECONDS)


def claim_time(samples: list[Sample], jobs: range) -> float | None:
    change = change_over(samples, jobs)
    return change.claim_ms / change.claims if change.claims else None


def blocks_per_job(samples: list[Sample], jobs: range) -> float | None:
    """Of the whole database, so with the inserts, the safety scans and autovacuum."""
    change = change_over(samples, jobs)
    return change.blocks / change.started if change.started else None


def change_over(samples: list[Sample], jobs: range) -> Sample:
    """Over those jobs, or over their last 2 s if that is longer."""
    until = [sample for sample in samples if sample.started < jobs.stop] or samples[:1]
    inside = until[-max(MIN_SAMPLES, sum(sample.started in jobs for sample in until)) :]
    return Sample(*map(operator.sub, inside[-1], inside[0]))


def curve(rig: Rig, held: range) -> list[tuple[float, int, float]]:
    """Seconds and jobs since the snapshot, and the rate just before."""
    width = min(len(held), max(BACKLOG, len(held) // PLOT_POINTS))
    times = rig.tally.times
    return [
        (times[stop - 1] - times[held.start], stop - held.start, rig.tally.rate(stop - width, stop))
        for stop in range(held.start + width, held.stop + 1, width)
    ]
