"""Resources and an isolated worker, at the top level so that a child process can import them."""

import asyncio
import os
from pathlib import Path

from stepwell import App, Job, ResourceError

app = App(poll=0.1)


def note(event):
    with Path(os.environ["EVENTS"]).open("a") as file:
        file.write(f"{os.getpid()} {event}\n")


@app.resource
def first():
    note("open first")
    try:
        yield os.getpid()
    finally:
        note("close first")


@app.resource
async def second():
    note("open second")
    if os.environ.get("WORKS_ONLY_IN", str(os.getpid())) != str(os.getpid()):
        raise OSError("the port is taken")
    if os.environ.get("SLOW"):
        await asyncio.Event().wait()
    yield asyncio.current_task()
    note("close second")


@app.worker(isolate="process", max_attempts=1, queue="isolated")
def isolated(job: Job):
    return [os.getpid(), first.get()]


@app.worker(isolate="process", max_attempts=1, queue="isolated")
async def breaks(job: Job):
    (task := second.get()).cancel()
    await asyncio.wait([task])


@app.worker(max_attempts=1)
def forks(job: Job):
    if child := os.fork():
        os.waitpid(child, 0)
        return [os.getpid(), child]
    try:
        first.get()
    except ResourceError as error:
        note("refused" if "forked process" in str(error) else error)
    with app:
        note("its own" if first.get() == os.getpid() else "its parent's")
    return None
