"""A job whose thread never returns holds one slot, and still ends."""

import asyncio
import threading
from dataclasses import dataclass

import pytest

from stepwell import Job
from tests.support.waiting import until


@pytest.fixture
def relent():
    event = threading.Event()
    yield event
    event.set()


def at_once(attempt, error):
    return 0


@pytest.mark.slow
async def test_retries_of_a_hung_job_fail_without_starting(make_app, sql, relent):
    app, started = make_app(queues={"default": 2}, grace=0), []

    @app.worker(timeout=0.1, max_attempts=3, backoff=at_once)
    def fetch(job: Job, hang: bool):
        if hang:
            started.append(job.attempt)
            relent.wait(60)

    async with app.running():
        hung = await app.jobs.wait((await fetch.enqueue(hang=True)).id, timeout=30)
        await app.enqueue_many([fetch.new(hang=False).options(timeout=30)] * 5)
        await until(lambda: sql.states() == {"discarded": 1, "completed": 5})
        assert started == [1]
        relent.set()

    assert ["not started" in error.message for error in hung.errors] == [False, True, True]


@pytest.mark.slow
async def test_a_retry_by_hand_waits_for_the_earlier_call(make_app, sql, relent, caplog):
    app, started = make_app(grace=0), []

    @app.worker(max_attempts=1, backoff=lambda attempt, error: 3600)
    def nap(job: Job):
        started.append(job.id)
        relent.wait(60)

    hasty = nap.new().options(timeout=1)
    refs = await app.enqueue_many([nap.new(), hasty, hasty.options(max_attempts=2)])
    cancelled, *_ = ids = [ref.id for ref in refs]
    async with app.running():
        await until(lambda: sql.value("select count(*) from jobs where errors <> '[]'") == 2)
        await app.jobs.cancel(cancelled)
        for job_id in ids:
            assert await app.jobs.retry(job_id)
        await until(lambda: caplog.text.count("waits for its earlier attempt") == 3)
        assert sorted(started) == ids
        relent.set()
        jobs = [await app.jobs.wait(job_id, timeout=30) for job_id in ids]

    assert [(job.state, job.attempt) for job in jobs] == [("completed", 2)] * 3


@pytest.mark.slow
async def test_a_rescue_is_not_taken_for_a_retry_by_hand(make_app, sql, relent):
    app = make_app(grace=0)

    @app.worker(timeout=0.1, max_attempts=3, backoff=at_once)
    def fetch(job: Job):
        relent.wait(60)

    ref = await fetch.enqueue()
    # After the timeout, this leaves the job as a rescue from another node would.
    sql(
        "create function rescue() returns trigger language plpgsql as"
        " 'begin new.attempt := 2; new.rescues := 1; return new; end'"
    )
    sql(
        "create trigger rescue before update on live_jobs for each row"
        " when (old.failures = 0 and new.failures = 1) execute function rescue()"
    )
    async with app.running():
        job = await app.jobs.wait(ref.id, timeout=30)
        relent.set()

    assert (job.state, job.attempt) == ("discarded", 4)


async def test_a_retry_starts_once_the_earlier_call_has_unwound(app):
    steps = []

    @app.worker(timeout=0.1, max_attempts=2, backoff=at_once)
    async def tidy(job: Job):
        steps.append("began")
        if job.attempt == 1:
            try:
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.2)
                steps.append("tidied")

    async with app.running():
        job = await app.jobs.wait((await tidy.enqueue()).id, timeout=30)

    assert (job.state, steps) == ("completed", ["began", "tidied", "began"])


@dataclass
class Row:
    number: int


async def test_a_hung_chunk_is_not_called_again_for_any_of_its_jobs(make_app, sql, relent):
    app, calls = make_app(grace=0), []

    @app.chunk_worker(Row, size=3, wait=0.1, timeout=0.2, max_attempts=2, backoff=at_once)
    def load(jobs):
        calls.append(len(jobs))
        relent.wait(60)

    await app.enqueue_many([load.new(number) for number in range(3)])
    async with app.running():
        await until(lambda: sql.states() == {"discarded": 3})
        relent.set()

    assert calls == [3]


async def test_a_job_that_one_more_rescue_would_discard_has_the_node_to_itself(make_app, sql):
    app, steps = make_app(poll=0.05), []

    @app.worker
    async def other(job: Job):
        steps.append("other")

    @app.worker
    async def suspect(job: Job):
        await other.enqueue()
        await asyncio.sleep(0.3)  # Several polls, any of which would claim the others.
        steps.append("suspect")

    ref = await suspect.enqueue()
    await other.enqueue()
    sql("update live_jobs set rescues = 4 where id = %s", ref.id)
    async with app.running():
        await until(lambda: sql.states() == {"completed": 3})

    assert steps == ["suspect", "other", "other"]
