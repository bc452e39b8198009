"""What `job.session`, `job.session_sync` and `job.atomic` commit, on each driver."""

import asyncio
import threading
from contextlib import suppress

import pytest
from sqlalchemy import event, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import async_sessionmaker
from sqlalchemy.orm import sessionmaker
from sqlalchemy.util import await_only

from stepwell import Cancel, InvalidInput, Job, Next, Snooze
from stepwell.runtime.app import core_of
from tests.runtime.transactions.orm.writers import (
    LOCKS,
    SLEEPING,
    SQLALCHEMY,
    Written,
    run_all,
    undone,
)
from tests.support.waiting import until


async def test_writes_outcome_and_successors_are_one_commit(app, orm, sql, written):
    later = orm.worker(lambda db: None, "later").new().options(delay=60)
    seen = []

    def writes(db):
        db.write()
        db.on_commit(lambda: seen.append((written(), sql.states())))
        with undone(db):
            db.write(1000)
        with db.savepoint():
            db.write(2000)
        assert written() == []
        return Next(later, result="done")

    job = (await run_all(app, orm.worker(writes)))["writes"]

    assert (job.state, job.result) == ("completed", "done"), job.errors
    assert seen == [([job.id, 2000], {"completed": 1, "scheduled": 1})]


async def test_every_other_ending_rolls_back_and_runs_no_callback(app, orm, sql, written):
    called = []

    def ending_with(name, ending, **options):
        def body(db):
            db.write()
            db.run("select 1")
            db.on_commit(lambda: called.append(name))
            return ending(db)

        return orm.worker(body, name, **options)

    def swallows(db):
        with suppress(Exception):
            db.run("select 1 / 0")

    def rolls_back(db):
        db.run("rollback and chain")

    complaints = {
        ending_with("raises", lambda db: 1 / 0): "division by zero",
        ending_with("cancels", lambda db: Cancel("not wanted")): "not wanted",
        ending_with("swallows", swallows): "that the worker caught",
        ending_with(
            "defers", lambda db: db.run("insert into public.written table public.written")
        ): "duplicate key",
        ending_with("rolls back", rolls_back, max_attempts=5): "ended the job's transaction itself",
        ending_with("closes", lambda db: db.close_connection()): "closed the connection",
    }
    snoozes = ending_with("snoozes", lambda db: Snooze(60))
    overtaken = ending_with("is overtaken", lambda db: app.jobs.cancel_sync(db.job.id) and None)
    async with app.running():
        await snoozes.enqueue()
        refs = await app.enqueue_many([worker.new() for worker in [*complaints, overtaken]])
        *failed, cancelled = [await app.jobs.wait(ref.id, timeout=30) for ref in refs]
        await until(lambda: sql.states().get("scheduled") == 1)
        await until(lambda: not sql(LOCKS))

    for job, complaint in zip(failed, complaints.values(), strict=True):
        assert (job.attempt, complaint in job.errors[-1].message) == (1, True), job.errors
    assert (cancelled.state, written(), called) == ("cancelled", [], [])


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
async def test_a_conflict_runs_the_job_again_for_free(
    app, orm, url, sql, written, configure, level
):
    configure("default_transaction_isolation", level)
    if orm.kind == "async-asyncpg":  # There, SQLAlchemy 2.0 ignores the database's default.
        orm.connect_to(url, isolation_level=level.upper())
    sql("create table public.counter as select 0 as n")
    calls, commits = [], []

    def counts(db):
        calls.append(db.run("show transaction_isolation"))
        db.write()
        db.on_commit(lambda: commits.append(len(calls)))
        db.run("select n from public.counter")
        if len(calls) < 3:
            sql("update public.counter set n = n + 10")
        with suppress(*[Exception] * (len(calls) == 2)):
            db.run("update public.counter set n = n + 1")

    job = (await run_all(app, orm.worker(counts)))["counts"]

    assert (job.state, job.attempt) == ("completed", 1), job.errors
    assert [error.type for error in job.errors] == ["SerializationFailure"] * 2
    assert (calls, commits, written()) == ([level] * 3, [3], [job.id])
    assert sql.value("select n from public.counter") == 21


async def test_a_lost_connection_is_a_rescue_and_a_stale_one_is_replaced(app, orm, sql, written):
    def end(pid):
        sql("select pg_terminate_backend(%s, 10000)", pid)

    def is_cut_off(db):
        db.write()
        pid = db.run("select pg_backend_pid()")
        if db.job.attempt == 1:
            db.run("select pg_terminate_backend(pg_backend_pid())")
        if db.job.attempt == 2:
            end(pid)
        return pid

    worker = orm.worker(is_cut_off)
    async with app.running():
        first = await app.jobs.wait((await worker.enqueue()).id, timeout=30)
        assert (first.state, first.attempt) == ("completed", 3), first.errors
        end(first.result)

    second = (await run_all(app, orm.worker(lambda db: db.write(), "later")))["later"]

    assert (second.state, second.errors) == ("completed", [])
    assert written() == [first.id, second.id]


async def test_a_failing_callback_leaves_the_job_completed(app, orm, written, caplog):
    def writes(db):
        db.write()
        db.on_commit(lambda: 1 / 0)

    def only_reads(db):
        db.run("set transaction read only")
        db.on_commit(lambda: 1 / 0)

    jobs = await run_all(app, orm.worker(writes), orm.worker(only_reads))

    assert [(job.state, job.errors) for job in jobs.values()] == [("completed", [])] * 2
    assert written() == [jobs["writes"].id]
    assert caplog.text.count("a callback failed") == 2


async def test_a_cancelled_worker_that_runs_on_loses_its_locks_and_cannot_write(
    app, orm, sql, written
):
    hanging, go_on, errors = threading.Event(), threading.Event(), []

    def hangs(db):
        db.write()
        db.run("select 1")
        hanging.set()
        if orm.is_async:
            while not go_on.is_set():
                with suppress(asyncio.CancelledError):
                    await_only(until(go_on.is_set))
        go_on.wait(30)
        try:
            db.run("insert into public.written values (0)")
        except Exception as error:
            errors.append(error)

    def sleeps(db):
        db.write()
        db.run("select pg_sleep(100)")

    workers = orm.worker(hangs), orm.worker(sleeps)
    async with app.running():
        refs = await app.enqueue_many([worker.new() for worker in workers])
        await until(lambda: hanging.is_set() and sql(SLEEPING))
        for ref in refs:
            await app.jobs.cancel(ref.id)
        await until(lambda: not sql(LOCKS))
        go_on.set()
        await until(lambda: errors)

    assert written() == []


@pytest.mark.parametrize("orm", SQLALCHEMY, indirect=True)
async def test_the_sessions_own_commit_only_releases_a_savepoint(app, orm, written):
    def commits(db):
        db.write()
        db.session.commit()
        db.write(1000)
        db.session.flush()
        db.session.rollback()
        assert written() == []

    def then_fails(db):
        commits(db)
        raise LookupError

    def commits_the_connection(db):
        db.write()
        db.run("select 1")
        db.session.connection().commit()

    jobs = await run_all(app, *map(orm.worker, (commits, then_fails, commits_the_connection)))

    assert written() == [jobs["commits"].id]
    assert "is forbidden" in jobs["commits_the_connection"].errors[0].message


@pytest.mark.parametrize("orm", ["async-asyncpg", "plain-psycopg2"], indirect=True)
async def test_a_with_block_keeps_its_writes_unless_it_fails(app, orm, written):
    def ends_in_ways(session):
        with session:
            session.add(Written(job=4))
        with session, suppress(DBAPIError):
            session.add(Written(job=5))
            session.execute(text("select 1 / 0"))
        session.add(Written(job=6))
        session.flush()
        with pytest.raises(InvalidInput, match="had not committed"):
            session.close()
        session.commit()
        session.close()

    async def in_task(job: Job):
        async with await job.session(orm.maker) as session, session.begin():
            session.add(Written(job=1))
        async with session:
            session.add(kept := Written(job=2))
        with suppress(LookupError):
            async with session:
                session.add(Written(job=kept.job + 1))
                raise LookupError
        await session.close()
        await session.run_sync(ends_in_ways)

    def in_thread(job: Job):
        with job.session_sync(orm.maker) as session, session.begin():
            session.add(Written(job=1))
        with session:
            session.add(kept := Written(job=2))
        with suppress(LookupError), session:
            session.add(Written(job=kept.job + 1))
            raise LookupError
        ends_in_ways(session)

    await run_all(app, app.worker(max_attempts=1)(in_task if orm.is_async else in_thread))

    assert written() == [1, 2, 4, 6]


@pytest.mark.parametrize("orm", SQLALCHEMY[:2], indirect=True)
async def test_a_statement_that_outlives_its_attempt_only_fails(app, orm, sql, written):
    strays = []

    @app.worker(name="leaves", max_attempts=1)
    async def leaves(job: Job):
        session = await job.session(orm.maker)
        session.add(Written(job=job.id))
        await session.flush()
        strays.append(asyncio.create_task(session.execute(text("select pg_sleep(60)"))))
        await until(lambda: sql(SLEEPING))

    job = (await run_all(app, leaves))["leaves"]
    (ending,) = await asyncio.gather(*strays, return_exceptions=True)
    await until(lambda: not sql(SLEEPING))

    assert "was running a statement" in job.errors[0].message
    assert isinstance(ending, Exception)
    assert written() == []


async def test_more_jobs_than_places_take_turns(app, orm, sql, written):
    at_once = []

    def writes(db):
        db.write()
        db.run("select pg_sleep(0.01)")
        at_once.append(len(sql(LOCKS)))

    worker = orm.worker(writes)
    async with app.running():
        refs = await app.enqueue_many([worker.new()] * 8)
        await until(lambda: sql.states() == {"completed": 8})

    assert written() == [ref.id for ref in refs]
    assert max(at_once) <= 2


@pytest.mark.parametrize("orm", ["async-asyncpg", "plain-psycopg"], indirect=True)
async def test_the_makers_listeners_send_what_has_committed(app, orm, written):
    blocking, sent, dropped = sessionmaker(orm.engine, autobegin=False), [], []
    event.listen(blocking, "after_commit", lambda session: sent.extend(session.info["outbox"]))
    event.listen(blocking, "after_rollback", lambda each: dropped.extend(each.info.pop("outbox")))
    if orm.is_async:
        orm.maker = async_sessionmaker(orm.engine, sync_session_class=blocking)
    else:
        orm.maker = blocking

    def write(db, number):
        db.session.begin()
        db.write(number)
        db.session.flush()
        db.session.info.setdefault("outbox", []).append(number)

    def keeps_one(db):
        write(db, 1)
        db.session.commit()
        write(db, 2)
        db.session.rollback()

    def fails(db):
        write(db, 3)
        db.session.commit()
        raise LookupError

    await run_all(app, orm.worker(keeps_one), orm.worker(fails))

    assert sent == written() == [1]
    assert 3 in dropped


@pytest.mark.parametrize("orm", ["django"], indirect=True)
async def test_an_encrypted_jobs_callback_leaks_nothing(app, orm, caplog):
    with core_of(app).keyring.temporary():
        await run_all(
            app, orm.worker(lambda db: db.on_commit(lambda: int("4242 x")), "pays", encrypted=True)
        )

    assert "(pays), with a ValueError" in caplog.text
    assert "4242 x" not in caplog.text
