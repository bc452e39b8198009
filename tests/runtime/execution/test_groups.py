"""Outcomes are committed in groups, with their attachments. One must not hold up the others."""

import asyncio

import pytest

from stepwell import Job, NewJob, Next
from tests.support.waiting import until


@pytest.fixture
def ledger(sql):
    """An attachment that records positive numbers, refuses negative ones, and fails on zero."""
    sql("""
        create table ledger (job bigint, amount int);
        create function book(payloads jsonb) returns jsonb
        language sql as $$
            insert into ledger select key::bigint, value::int from jsonb_each(payloads)
            where 100 / value::int > 0;
            select jsonb_build_object(
                'refused', jsonb_agg(key::bigint) filter (where value::int < 0),
                'replies', jsonb_object_agg(key, value::int * 2),
                'jobs', jsonb_agg('{"worker": "receipt", "args": "{}"}'::jsonb)
                    filter (where value::int = 1)
            ) from jsonb_each(payloads)
        $$
    """)
    return lambda: sql.column("select amount from ledger order by amount")


async def test_an_attachment_commits_with_a_success_only(app, sql, ledger):
    replies = []

    @app.worker(backoff=lambda *_: 0)
    async def pay(job: Job, amount: int):
        job.attach("book", amount, replies.append)
        if job.attempt == 1:
            raise ValueError
        return Next(NewJob.named("successor", {"of": amount}))

    accepted, refused = await app.enqueue_many([pay.new(1), pay.new(-1)])
    async with app.running():
        assert (await app.jobs.wait(accepted.id, 30)).state == "completed"
        assert (await app.jobs.wait(refused.id, 30)).state == "cancelled"
    assert (ledger(), replies) == ([1], [2])
    left = sql("select worker, args from live_jobs order by worker")
    assert left == [("receipt", {}), ("successor", {"of": 1})]


async def test_an_outcome_that_the_database_refuses_fails_only_its_own_job(app, sql, ledger):
    amounts = [2, 0, 3, "\0", 4, "\ud800", 5, float("nan")]
    together = asyncio.Barrier(len(amounts))

    @app.worker(max_attempts=1)
    async def pay(job: Job, index: int):
        job.attach("book", amounts[index])
        await together.wait()

    refs = await app.enqueue_many(map(pay.new, range(len(amounts))))
    async with app.running():
        infos = [await app.jobs.wait(ref.id, 30) for ref in refs]
    assert [info.state for info in infos] == ["completed", "discarded"] * 4
    assert infos[1].errors[0].type == "DivisionByZero"
    assert ledger() == [2, 3, 4, 5]


async def test_an_attachment_that_answers_amiss_fails_its_job_by_name(app, sql):
    sql("""
        create function echo(payloads jsonb) returns jsonb
        return (select value from jsonb_each(payloads));
        create function rows_of(payloads jsonb) returns setof jsonb
        language sql as $$ values ('{}'::jsonb), ('{}') $$
    """)

    @app.worker(max_attempts=1)
    async def answer(job: Job, function: str, value: object):
        job.attach(function, value)

    async def run(function, value):
        return await app.jobs.wait((await answer.enqueue(function, value)).id, 30)

    async with app.running():
        for value in (None, {}, {"refused": [], "replies": None, "jobs": []}):
            assert (await run("echo", value)).state == "completed"
        for value in (7, [], {"refuse": [1]}, {"refused": 1}, {"replies": []}, {"jobs": {}}):
            assert "echo must return null, or" in (await run("echo", value)).errors[0].message
        assert (await run("rows_of", None)).errors[0].type == "TooManyRows"


async def test_an_open_transaction_blocks_only_the_outcome_that_it_touches(app, sql):
    together = asyncio.Barrier(8)
    contested = NewJob.named("elsewhere", unique="key", queue="unserved")

    @app.worker
    async def step(job: Job, role: str):
        if role != "later":
            await together.wait()
        return Next(contested) if role == "blocked" else None

    blocked, *_ = await app.enqueue_many([step.new("blocked"), *[step.new("beside")] * 7])
    with sql.connect() as conn:
        app.enqueue_sync(contested, conn=conn)
        async with app.running():
            await until(lambda: sql.states() == {"completed": 7, "executing": 1})
            await app.jobs.wait((await step.enqueue("later")).id, 30)
            conn.commit()
            info = await app.jobs.wait(blocked.id, 30)
    assert (info.state, info.attempt) == ("completed", 1)
    assert sql.states() == {"completed": 9, "available": 1}
