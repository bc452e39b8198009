"""The plain workers. Every job has a key of its own, from which its successors' keys follow."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

from faultrun.sizes import LEASE
from faultrun.workload import effects
from faultrun.workload.app import app
from stepwell import Batch, Cancel, Ended, Grow, Job, Member, NewJob, Next, Snooze, Unique, Wait

ODD_TEXT = "nul \0, half a pair \ud800, quote '"


def soon(attempt: int, error: BaseException) -> float:
    return 0.1


@app.worker
async def quick(job: Job, key: str) -> None:
    effects.attach(job, key)


@app.worker(backoff=soon)
async def part(job: Job, key: str) -> None:
    """A job that others wait for."""
    await effects.write_or_attach(job, key)


@app.worker(backoff=soon)
async def transactional(job: Job, key: str, hold: float = 0) -> None:
    await effects.write(job, key)
    await asyncio.sleep(hold)


@app.worker(backoff=soon)
def threaded(job: Job, key: str) -> None:
    effects.write_sync(job, key)


@app.worker
async def slow(job: Job, key: str) -> None:
    """Timed so that a thawed node finishes the first attempt while another runs the second."""
    if job.attempt <= 2:  # Or it would be caught in five waves running, and rightly discarded.
        await asyncio.sleep(job.attempt * 0.75 * LEASE)
    effects.attach(job, key)


@app.worker
async def lengthy(job: Job, key: str) -> None:
    """Only its node's heartbeat keeps it from being rescued."""
    if job.attempt == 1:
        await asyncio.sleep(3 * LEASE)
    effects.attach(job, key)


@app.worker(queue="hostages")
async def hostage(job: Job, key: str) -> None:
    """Live until its wave ends, so that a thawed node is sure to send an outcome for a lost job."""
    await asyncio.Event().wait()


@app.worker(backoff=soon)
async def flaky(job: Job, key: str) -> None:
    await effects.write(job, key)
    if job.attempt == 1:
        raise RuntimeError("the first attempt fails, after its write")


@app.worker(backoff=soon)
async def snoozing(job: Job, key: str) -> Snooze | None:
    effects.attach(job, key)
    if job.checkpoint is None:
        await job.save_checkpoint("snoozed")
        return Snooze(0.2)
    return None


@app.worker(backoff=soon)
async def resuming(job: Job, key: str, steps: int) -> list[int]:
    """Its own row changes after its transaction's snapshot."""
    await effects.write(job, key)
    for step in range(len(job.checkpoint or []), steps):
        await job.save_checkpoint([*(job.checkpoint or []), step])
        await job.set_progress(step)
        if step == 0:
            raise RuntimeError("this attempt fails, after its checkpoint")
    return list(job.checkpoint)


@app.worker(backoff=soon)
async def chain(job: Job, key: str, left: int) -> Next | None:
    await effects.write_or_attach(job, key)
    return Next(chain.new(f"{key}>", left - 1)) if left else None


@app.worker(backoff=soon)
async def fan_out(job: Job, key: str, width: int) -> Next:
    await effects.write_or_attach(job, key)
    parts = [part.new(f"{key}/{index}") for index in range(width - 1)]
    last = flaky.new(f"{key}/{width - 1}")
    return Next(*parts, last, then=quick.new(f"{key}/then"))


@app.worker(backoff=soon)
async def scheduling(job: Job, key: str) -> None:
    await effects.write_or_attach(job, key)
    await job.enqueue_once(quick.new(f"{key}/once"))
    if job.attempt == 1:
        raise RuntimeError("the first attempt fails, after its enqueue")


@app.worker(backoff=soon)
async def listening(job: Job, key: str) -> Any:
    await effects.write_or_attach(job, key)
    answer = await job.signal(key, timeout=3600)
    return answer if isinstance(answer, Wait) else answer.payload


@app.worker(backoff=soon)
async def signalling(job: Job, key: str, listener: str) -> None:
    await effects.write(job, key)
    await app.signals.send(listener, key, conn=await job.transaction())


@dataclass
class Item:
    key: str


@app.chunk_worker(Item, size=10, wait=0.05)
async def chunked(jobs: list[Member[Item]]) -> list[str]:
    for job in jobs:
        effects.attach(job, job.item.key)
    return [job.item.key for job in jobs]


@app.worker(queue="limited")
async def limited(job: Job, key: str) -> None:
    began = time.time()
    await asyncio.sleep(0.05)
    effects.attach(job, key, began)


@app.worker(backoff=soon)
async def growing(job: Job, key: str, width: int) -> Grow:
    await effects.write_or_attach(job, key)
    return Grow(Batch(part.new(f"{key}/{index}") for index in range(width)), result=key)


@app.worker(backoff=soon)
async def gathering(job: Job, key: str) -> Any:
    await effects.write_or_attach(job, key)
    return await job.result_of("growing")


def only_once(key: str) -> NewJob:
    return quick.new(key).options(unique=Unique(key, period=86_400))


@app.worker(backoff=soon)
async def rival(job: Job, key: str, wanted: str) -> Next:
    await effects.write_or_attach(job, key)
    return Next(only_once(wanted))


@app.worker
async def mourn(job: Job, ended: Ended) -> None:
    effects.attach(job, f"{ended.args['key']}/follow-up")


@app.worker(max_attempts=2, backoff=soon, follow_up=mourn)
async def unruly(job: Job, key: str, how: str, text: str = ODD_TEXT) -> Any:
    effects.attach(job, key)
    match how:
        case "exits":
            raise SystemExit(1)
        case "raises a huge error":
            raise RuntimeError(text * 10_000)
        case "times out":
            await asyncio.Event().wait()
        case "cancels itself":
            return Cancel(text)
        case "returns no JSON":
            return object()
    return text


@app.worker
async def tick(job: Job, schedule: str) -> None:
    pass
