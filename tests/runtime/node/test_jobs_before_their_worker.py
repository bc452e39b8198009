"""A job that is enqueued by name before its worker is published takes its options later."""

from datetime import timedelta

import pytest

from stepwell import Batch, Ended, Job, NewJob, Unique
from stepwell.queue.encryption.keyring import new_key
from tests.support.waiting import until
from tests.support.workers import declare


def enqueue(sql, n, options=""):
    return sql.value(f"select enqueue('work', json_build_object('n', {n}){options})")


async def start_once(app, sql):
    async with app.running(queues=[]):
        await until(lambda: not sql("select from live_jobs where unresolved is not null"))


async def test_it_takes_the_options_that_its_call_did_not_give(app, make_app, sql):
    await make_app().enqueue(NewJob.named("work", {"n": 1}, priority=5, tags=[]))
    enqueue(sql, 1, ", priority => 5, tags => '{}'")

    @app.worker
    async def report(job: Job, ended: Ended): ...

    options = {"queue": "mail", "priority": 1, "max_attempts": 1, "timeout": 9, "delay": 60}
    options |= {"tags": ["a"], "meta": {"m": 1}, "weight": 3, "trace": "continue"}
    work = declare(app, "work", follow_up=report, partition_by="n", **options)
    await app.enqueue(work.new(n=1).options(priority=5, tags=[]))
    await start_once(app, sql)

    rows = sql(
        "select to_jsonb(job) - '{id,run_at,created_at,timed_at}'::text[], run_at - created_at"
        " from live_jobs job order by id"
    )
    assert rows == [rows[2]] * 3
    assert (rows[0][0]["queue"], rows[0][1]) == ("mail", timedelta(seconds=60))

    declare(later := make_app(), "work", queue="other")
    await start_once(later, sql)
    assert sql.column("select queue from jobs") == ["mail"] * 3


@pytest.mark.parametrize(
    ("level", "options"),
    [("read committed", ""), ("repeatable read", ", partition => 'acme'"), ("serializable", "")],
)
async def test_it_is_not_run_without_them_however_late_it_commits(make_app, sql, level, options):
    app = make_app(queues={"default": 1}, poll=0.2)

    @app.worker(queue="mail", max_attempts=1)
    async def work(job: Job):
        raise ValueError(job.queue)

    with sql.connect() as conn:
        conn.execute(f"set transaction isolation level {level}")
        conn.execute(f"select enqueue('work'{options})")
        async with app.running():
            conn.execute(f"select enqueue('work'{options})")
            conn.commit()
            await until(lambda: sql.states() == {"discarded": 2})
    assert sql("select attempt, errors -> 0 ->> 'message' from jobs") == [(1, "mail")] * 2


async def test_duplicates_are_cancelled_with_no_follow_up(app, sql):
    @app.worker
    async def report(job: Job, ended: Ended): ...

    declare(app, "work", unique=True, follow_up=report)
    first, second, other = (enqueue(sql, n) for n in (1, 1, 2))
    await start_once(app, sql)

    assert sql("select id, state, errors -> 0 ->> 'message' from jobs order by id") == [
        (first, "available", None),
        (second, "cancelled", f"it is a duplicate of job {first}"),
        (other, "available", None),
    ]
    assert enqueue(sql, 1) == first


async def test_a_debounce_ends_with_the_newest_arguments(app, sql):
    declare(app, "work", delay=60, unique=Unique(args=[], on_conflict="debounce"))
    with sql.connect() as slow:
        slow.execute("select enqueue('work', '{\"n\": 0}')")
        first, _, last = (enqueue(sql, n) for n in (1, 2, 3))
        await start_once(app, sql)
    await start_once(app, sql)

    due = sql.value("select created_at + '60 s' from jobs where id = %s", last)
    assert sql("select id, args, run_at from live_jobs") == [(first, {"n": 3}, due)]


async def test_a_period_counts_from_each_enqueue(app, sql):
    declare(app, "work", unique=Unique(period=3600))
    early, late = enqueue(sql, 1), enqueue(sql, 1)
    sql("update live_jobs set created_at = now() - interval '2 hours' where id = %s", early)
    await start_once(app, sql)
    assert (sql.states(), enqueue(sql, 1)) == ({"available": 2}, late)


async def test_a_key_that_the_call_gave_still_holds(app, sql):
    declare(app, "work", unique=True)
    first = enqueue(sql, 1, ", unique_key => 'k'")
    await start_once(app, sql)
    assert enqueue(sql, 2, ", unique_key => 'k'") == first
    assert sql.column("select job_id from unique_keys") == [first]


@pytest.mark.slow
async def test_a_backlog_joins_its_sequence_in_order(app, sql):
    ran = []

    @app.worker(queue="mail", sequence="line")
    async def work(job: Job, n: int):
        ran.append(n)

    sql("select enqueue('work', json_build_object('n', n)) from generate_series(1, 230) n")
    await start_once(app, sql)
    assert sql.states() == {"available": 1, "waiting": 229}
    async with app.running():
        await until(lambda: len(ran) >= 10)
    assert ran[:10] == list(range(1, 11))


@pytest.mark.slow
async def test_a_workflows_jobs_keep_their_places(app, make_app, sql):
    named = NewJob.named("work")
    ref = await make_app().workflows.enqueue(Batch([named, named], on_success=named))
    declare(app, "work", queue="mail", unique=True, sequence="line")
    async with app.running():
        assert (await app.workflows.wait(ref.id, 30)).state == "completed"
    assert sql("select queue, state from jobs") == [("mail", "completed")] * 3


@pytest.mark.parametrize(("encrypted", "state"), [(False, "cancelled"), (True, "available")])
async def test_arguments_that_make_no_key_hold_up_no_other_job(make_app, sql, encrypted, state):
    app = make_app(encryption_keys=[new_key()], unique_secret=new_key())
    declare(app, "work", queue="mail", unique=True, encrypted=encrypted)
    sql("select enqueue('work', %s::json)", f'{{"n": {"9" * 140_000}}}')
    enqueue(sql, 1)
    await start_once(app, sql)
    assert sql.column("select state from jobs order by id") == [state, "available"]
    assert sql.column("select distinct queue from live_jobs") == ["mail"]


async def test_it_takes_them_after_a_cancel_and_a_retry(make_app, sql):
    app, job_id = make_app(poll=0.2), enqueue(sql, 1)
    await app.jobs.cancel(job_id)
    declare(app, "work", queue="mail")
    async with app.running():
        await app.jobs.retry(job_id)
        assert (await app.jobs.wait(job_id, 30)).queue == "mail"


@pytest.mark.slow
async def test_a_key_in_an_open_transaction_holds_up_no_other_worker(make_app, sql):
    app = make_app(poll=0.2)
    work = declare(app, "work", queue="mail", unique=True)
    declare(app, "zeal", queue="mail")
    held_up, other = enqueue(sql, 1), sql.value("select enqueue('zeal')")
    with sql.connect() as conn:
        app.enqueue_sync(work.new(n=1), conn=conn)
        async with app.running():
            await app.jobs.wait(other, 30)
            conn.rollback()
            assert (await app.jobs.wait(held_up, 30)).state == "completed"


async def test_workers_that_share_a_sequence_keep_its_order(app, sql):
    for name in ("deposit", "withdraw"):
        declare(app, name, sequence="ledger")
    ids = [sql.value("select enqueue(%s)", name) for name in ["withdraw", "deposit"] * 2]
    await start_once(app, sql)

    assert sql.column("select job_id from turns order by position") == ids


async def test_a_later_job_does_not_overtake_it_in_their_sequence(app, sql):
    declare(app, "work", sequence="ledger")
    with sql.connect() as conn:
        ids = [conn.execute("select enqueue('work')").fetchone()[0]]
        await start_once(app, sql)
        ids += conn.execute("select enqueue('work')").fetchone()
    await start_once(app, sql)

    assert sql.column("select job_id from turns order by position") == ids
