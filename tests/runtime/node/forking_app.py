"""Workers that start processes of their own."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from stepwell import App, InvalidInput, Job
from tests.support.board import Board

app = App(grace=0, poll=0.1)
board = Board(os.environ.get("BOARD", "."))
FORK = multiprocessing.get_context("fork")


def status_of(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@app.worker
async def ping(job: Job):
    return os.getpid()


@app.worker
def pools(job: Job):
    with FORK.Pool(2) as pool, ProcessPoolExecutor(2, FORK) as executor:
        return sum(pool.map(abs, range(5))) + sum(executor.map(abs, range(5)))


@app.worker
def signals_children(job: Job):
    statuses = []
    for number in [signal.SIGTERM] * 10 + [signal.SIGHUP]:
        if (pid := os.fork()) == 0:
            time.sleep(60)
        os.kill(pid, number)  # At once, while the child may still have the node's handlers.
        statuses.append(status_of(pid))
    for options in ({}, {"preexec_fn": os.getpid}):
        with subprocess.Popen(["sleep", "60"], **options) as process:
            process.terminate()
        statuses.append(process.returncode)
    return statuses, sorted(signal.pthread_sigmask(signal.SIG_BLOCK, []))


def leave(how):
    if how == "exit":
        sys.exit(7)
    if how == "raise":
        raise ValueError


@app.worker
def child_leaves(job: Job, how: str):
    job.transaction_sync().execute("select 1")
    return status_of(pid) if (pid := os.fork()) else leave(how)


@app.worker
async def async_child_leaves(job: Job, how: str):
    await (await job.transaction()).execute("select 1")
    if pid := os.fork():
        return status_of(pid)
    return await asyncio.sleep(0) if how == "await" else leave(how)


@app.worker
def child_calls(job: Job):
    if pid := os.fork():
        return status_of(pid)
    ping.enqueue_sync()
    try:
        job.set_progress_sync(1)
    except InvalidInput:
        sys.exit(3)


@app.worker
def leaves_a_child(job: Job):
    job.transaction_sync().execute("select pg_advisory_xact_lock(1)")
    child = FORK.Process(target=board.passage_sync)
    child.start()
    board.note("children", child.pid)
    child.join()
