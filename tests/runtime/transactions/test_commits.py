"""`job.transaction()` and its blocking twin."""

import asyncio

import psycopg
import pytest

from stepwell import Cancel, Job, Next, Snooze
from tests.runtime.transactions.running import run
from tests.support.waiting import until


# As leader, the node would move the history row to a new partition, in a commit of its own.
@pytest.mark.usefixtures("other_leader")
async def test_writes_outcome_and_successors_are_one_commit(app, writer, sql):
    later = writer(name="later").new().options(delay=60)

    job = await run(app, writer(ending=lambda: Next(later, result="done")))

    assert (job.state, job.result) == ("completed", "done")
    tables = ("written", "finished_jobs", "live_jobs")
    assert len({sql.value(f"select xmin::text from {table}") for table in tables}) == 1


@pytest.mark.parametrize(
    ("ending", "state"),
    [(lambda: 1 / 0, "discarded"), (lambda: Snooze(60), "scheduled"), (Cancel, "cancelled")],
    ids=["failure", "snooze", "cancel"],
)
async def test_any_other_ending_rolls_back(app, writer, sql, ending, state):
    worker = writer(ending=ending)
    async with app.running():
        await worker.enqueue()
        await until(lambda: sql.states() == {state: 1})

    assert sql("select * from written") == []


async def test_a_timeout_ends_the_running_statement_and_frees_its_locks(app, writer, sql):
    worker = writer("select pg_sleep(100)", timeout=0.5)
    async with app.running():
        job = await app.jobs.wait((await worker.enqueue()).id, timeout=30)
        await until(lambda: not sql("select from pg_locks where relation = 'written'::regclass"))

    assert [error.type for error in job.errors] == ["TimeoutError"]
    assert sql("select * from written") == []


@pytest.mark.parametrize(
    ("statement", "swallow", "complaint"),
    [
        (lambda conn: conn.commit(), (), "commit() forbidden"),
        ("rollback", (), "ended the job's transaction itself"),
        ("rollback and chain", (), "ended the job's transaction itself"),
        ("select 1 / 0", (psycopg.Error,), "an SQL error that the worker caught"),
        ("insert into written table written", (), "duplicate key"),
    ],
    ids=["commit", "rollback", "chain", "swallowed error", "deferred constraint"],
)
async def test_a_transaction_that_cannot_commit_fails_its_job(
    app, writer, sql, statement, swallow, complaint
):
    job = await run(app, writer(statement, swallow=swallow))

    assert job.state == "discarded"
    (error,) = job.errors
    assert complaint in error.message
    assert sql("select * from written") == []


async def test_more_jobs_than_connections_take_turns(app, writer, sql):
    worker = writer("select pg_sleep(0.01)")
    async with app.running():
        refs = await app.enqueue_many([worker.new()] * 40)
        await until(lambda: sql.states() == {"completed": 40})

    assert sql.column("select job from written order by job") == [ref.id for ref in refs]


async def test_failures_of_every_kind_give_their_connections_back(app, writer, sql):
    failing = [
        writer("select 1 / 0", name="raises"),
        writer("insert into written table written", name="fails at commit"),
        writer(lambda conn: conn.close(), name="closes"),
        writer("select pg_terminate_backend(pg_backend_pid())", name="is cut off"),
    ]
    last = writer()
    async with app.running():
        await app.enqueue_many([worker.new() for worker in failing] * 2)
        await until(lambda: sql.states() == {"discarded": 8})
        ref = await last.enqueue()
        await app.jobs.wait(ref.id, timeout=30)

    assert sql.column("select job from written") == [ref.id]


async def test_the_blocking_twin_is_refused_on_the_event_loop(app):
    @app.worker(max_attempts=1)
    async def mixes(job: Job):
        job.transaction_sync()

    job = await run(app, mixes)

    assert "await transaction() instead" in job.errors[0].message


async def test_a_job_that_cancels_its_own_task_still_gets_an_outcome(app, sql):
    @app.worker(max_attempts=1)
    async def cancels_itself(job: Job):
        await job.transaction()
        asyncio.current_task().cancel()

    job = await run(app, cancels_itself)

    assert (job.state, job.errors[0].type) == ("discarded", "CancelledError")
