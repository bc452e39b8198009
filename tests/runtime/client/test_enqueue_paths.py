"""One job with the same options is the same row, whichever way it comes in."""

from datetime import timedelta

import psycopg
import pytest
import time_machine

from stepwell import InvalidInput, Job, NewJob
from tests.support.transactions import EVERY_KIND, transaction_of
from tests.support.waiting import until
from tests.support.workers import declare, publish

OPTIONS = {
    "queue": "mail",
    "priority": 2,
    "delay": 3600,
    "max_attempts": 3,
    "timeout": 30,
    "tags": ["a", "é"],
    "unique": "welcome:7",
    "meta": {"by": 1},
    "trace": "continue",
    "partition": "acme",
    "weight": 25,
    "sequence": "user:7",
    "sequence_failure": "halt",
}
JOB = NewJob.named("welcome", {"user_id": 7}, **OPTIONS)
FROM_SQL = """
select enqueue(
    'welcome', '{"user_id":7}', queue => 'mail', priority => 2, delay => '1 hour',
    max_attempts => 3, timeout => '30 s', tags => '{a,é}', unique_key => 'welcome:7',
    meta => '{"by": 1}', trace => 'continue', partition => 'acme', weight => 25,
    sequence => 'user:7', sequence_failure => 'halt'
)
"""
ROWS = """
select to_jsonb(job) - '{id,run_at,created_at,due_at,timed_at}'::text[], run_at - created_at,
       created_at between now() - interval '10 minutes' and clock_timestamp()
from live_jobs job
"""


@pytest.fixture(autouse=True)
def _wrong_clock():
    with time_machine.travel(timedelta(days=-400)):
        yield


@pytest.fixture
def expected(sql, make_app):
    """The rows that the SQL function makes, in a transaction that is rolled back."""
    declare(elsewhere := make_app(), "welcome")
    publish(elsewhere)
    with sql.connect() as conn:
        conn.execute(FROM_SQL)
        rows = conn.execute(ROWS).fetchall()
        conn.rollback()
    assert [row[1:] for row in rows] == [(timedelta(hours=1), True)]
    assert sql(ROWS) == []
    return rows


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_every_transaction_makes_the_same_row_and_none_after_a_rollback(
    app, url, sql, expected, kind
):
    with transaction_of(kind, url) as tx:
        for method, given in [("enqueue", JOB), ("enqueue_many", [JOB])]:
            tx.call(app, method, given)
            tx.rollback()
            assert sql(ROWS) == []
            tx.call(app, method, given)
            tx.commit()
            assert sql(ROWS) == expected
            app.jobs.cancel_sync(sql.value("select id from live_jobs"))


async def test_every_call_that_commits_by_itself_makes_the_same_row(app, sql, expected):
    @app.worker(**OPTIONS)
    async def welcome(job: Job, user_id: int): ...

    async def check(ref):
        assert sql(ROWS) == expected
        await app.jobs.cancel(ref.id)

    await check(await app.enqueue(JOB))
    await check(*await app.enqueue_many([JOB]))
    await check(await welcome.enqueue(7))
    await check(app.enqueue_sync(JOB))
    await check(*app.enqueue_many_sync([JOB]))
    await check(welcome.enqueue_sync(7))


async def test_cron_makes_the_same_row(app, sql, expected):
    app.cron("* * * * * *", JOB)
    async with app.running():
        assert await until(lambda: sql(ROWS)) == expected
    assert sql.value("select due_at > now() - interval '10 minutes' from live_jobs")


def test_an_unknown_option_is_refused_wherever_options_are_given(app, sql):
    async def welcome(job: Job): ...

    for give in [
        lambda: NewJob.named("welcome", priorty=1),
        lambda: JOB.options(priorty=1),
        lambda: app.worker(priorty=1)(welcome),
    ]:
        with pytest.raises(InvalidInput, match="priorty"):
            give()
    with pytest.raises(TypeError, match="priority"):
        app.enqueue_sync(JOB, priority=1)
    with pytest.raises(psycopg.errors.UndefinedFunction, match="priorty"):
        sql("select enqueue('welcome', priorty => 1)")
    assert sql(ROWS) == []
