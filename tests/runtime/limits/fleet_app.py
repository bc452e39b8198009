"""Workers for real nodes, which see for themselves whether a limit is broken."""

import asyncio
import fcntl
import json
import os
from contextlib import contextmanager

from stepwell import App, Cost, Job, Next, Queue, Rate, Snooze
from tests.support.board import Board

given = json.loads(os.environ["LIMITED"])
board = Board(given["folder"])
limits = {name: Rate(*v) if name.endswith("rate") else v for name, v in given["limits"].items()}
app = App(lease=3, grace=0, queues={"default": Queue(given["slots"], **limits)})
# Longer than an app accepts, so that no poll can hide a lost wake-up.
object.__setattr__(app._core.database.settings, "poll", 3600)


@contextmanager
def seat(room):
    """The first free one of a row of file locks, which the kernel frees if the process dies."""
    for number in range(1, 100):
        with (board.folder / f"{room}.{number}.seat").open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            board.note(f"seats-{room}", number)
            yield
            return


@contextmanager
def running(job):
    with seat("all"), seat(job.partition):
        board.note("started", {"id": job.id, "pid": os.getpid(), "partition": job.partition})
        yield


@app.worker(max_attempts=1)
async def held(job: Job, cost: int | None = None):
    """Until its gate opens, or all do."""
    with running(job):
        while not {"gate", f"gate-{job.id}"} & {each.name for each in board.folder.iterdir()}:
            await asyncio.sleep(0.02)
        if cost is not None:
            await job.correct_weight(cost * 2)
            await job.correct_weight(cost)
        if (board.folder / f"fail-{job.id}").exists():
            raise RuntimeError("as asked")


@app.worker(max_attempts=1)
async def chained(job: Job, left: int):
    with running(job):
        await asyncio.sleep(0.01)
    return Next(chained.new(left - 1).options(partition=job.partition)) if left else None


@app.worker(max_attempts=1)
async def spends(job: Job):
    grant = await app.rates.take(Cost("shared", Rate(10, per=3600), 3))
    if grant.wait:
        return Snooze(grant.wait)
    with running(job):
        await board.passage()
    await grant.correct("shared", 0)
    return None
