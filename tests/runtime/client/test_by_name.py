"""A job by name is the same row as its worker's own, whichever way it is enqueued."""

import psycopg
import pytest

from stepwell import Batch, Ended, Grow, InvalidInput, Job, NewJob, Next, Unique
from tests.support.waiting import until
from tests.support.workers import declare, publish

OPTIONS = {
    "queue": "mail",
    "priority": 2,
    "delay": 3600,
    "max_attempts": 1,
    "timeout": 30,
    "tags": ["a", "é"],
    "meta": {"by": "\0"},
    "trace": "continue",
    "partition_by": "tenant",
    "weight": 25,
}
KEYED = {"unique": Unique(args=["tenant"]), "sequence": "line", "sequence_failure": "halt"}
ARGS = {"tenant": "acme"}
ROWS = """
select queue, priority, run_at - created_at, max_attempts, timeout, tags, meta::text,
       continue_trace, partition, weight, follow_up, uniqueness, sequence, halts, unresolved
from live_jobs where worker = %s order by id
"""


def owner_of(app, name="welcome", **options):
    @app.worker(queue="morgue", max_attempts=2)
    async def report(job: Job, ended: Ended): ...

    return declare(app, name, follow_up=report, **options)


async def own_rows(app, sql, job):
    """The rows that the job makes, after which it is deleted."""
    ref = await app.enqueue(job)
    rows = sql(ROWS, job.worker)
    await app.jobs.delete(ref.id)
    return rows


@pytest.mark.parametrize(
    ("declared", "called"),
    [
        ({"name": "welcome"}, "welcome"),
        ({"name": "welcome", "aliases": ["greet"]}, "greet"),
        ({"name": "mail.*"}, "mail.welcome"),
    ],
)
async def test_sql_and_another_program_get_every_option(app, make_app, sql, declared, called):
    worker = owner_of(app, **declared, **OPTIONS, **KEYED)
    declare(app, "m*", queue="a shorter prefix")
    publish(app)
    name = called if "*" in worker.name else None
    expected = await own_rows(app, sql, worker.new_encoded('{"tenant":"acme"}', name=name))
    assert expected[0][:2] == ("mail", 2)

    assert await own_rows(make_app(), sql, NewJob.named(called, ARGS)) == expected
    sql("""select enqueue(%s, '{"tenant": "acme"}')""", called)
    assert sql(ROWS, called) == expected


async def test_a_call_can_ask_for_every_default(app, make_app, sql):
    declare(app, "bare", timeout=30)
    owner_of(app, **OPTIONS, **KEYED)
    publish(app)
    expected = await own_rows(app, sql, NewJob.named("bare"))
    named = NewJob.named("welcome", ARGS, queue="default", priority=5, max_attempts=20, weight=1)
    named = named.options(delay=None, tags=[], meta={}, trace="link", partition=None, unique=False)
    named = named.options(follow_up=None, sequence=None, sequence_failure="continue")

    assert await own_rows(make_app(), sql, named) == expected
    sql("""
        select enqueue(
            'welcome', '{"tenant": "acme"}', queue => 'default', priority => 5, max_attempts => 20,
            weight => 1, delay => '0', tags => '{}', meta => '{}', trace => 'link', partition => '',
            on_conflict => 'allow', follow_up => '', sequence => '', sequence_failure => 'continue'
        )
    """)
    assert sql(ROWS, "welcome") == expected


def test_a_time_replaces_the_delay_and_ignore_ends_a_debounce(app, sql):
    declare(app, "reindex", delay=60, unique=Unique(args=[], on_conflict="debounce"))
    publish(app)
    first = sql.value("select enqueue('reindex', '{\"n\": 1}', at => '2099-01-01Z')")
    assert sql.value("select enqueue('reindex', '{\"n\": 2}', on_conflict => 'ignore')") == first
    assert sql("select args, extract(year from run_at) from jobs") == [({"n": 1}, 2099)]


@pytest.mark.parametrize(
    ("args", "partition"),
    [({}, "7"), ({"tenant": None}, None), ({"tenant": True}, "True"), ({"tenant": 12}, "12")],
)
def test_partition_by_reads_an_argument_as_python_does(app, make_app, sql, args, partition):
    @app.worker(partition_by="tenant")
    async def bill(job: Job, tenant: object = 7): ...

    publish(app)
    app.enqueue_sync(bill.new(**args))
    make_app().enqueue_sync(named := NewJob.named("bill", args))
    sql("select enqueue('bill', %s::json)", named.spec["args"])
    assert sql.column("select partition from jobs") == [partition] * 3


@pytest.mark.slow
def test_an_argument_that_cannot_be_a_partition_is_refused(app, make_app, sql):
    declare(app, "bill", partition_by="tenant")
    publish(app)
    with pytest.raises(InvalidInput, match="partition"):
        make_app().enqueue_sync(NewJob.named("bill", {"tenant": ""}))
    with pytest.raises(psycopg.errors.InvalidParameterValue, match='bill: the argument "tenant"'):
        sql("""select enqueue('bill', '{"tenant": ""}')""")
    assert sql.states() == {}


async def test_a_job_that_another_job_makes_gets_every_option(app, make_app, sql):
    welcome = owner_of(owner := make_app(), **OPTIONS)
    publish(owner)
    [expected] = await own_rows(owner, sql, welcome.new(**ARGS))
    named = NewJob.named("welcome", ARGS)
    sql("""
        create function more(payloads jsonb) returns jsonb language sql
        return '{"jobs": [{"worker": "welcome", "args": "{\\"tenant\\": \\"acme\\"}"}]}'::jsonb
    """)

    @app.worker
    async def parent(job: Job, grow: bool):
        if grow:
            return Grow(Batch([named]))
        await job.enqueue_once(named)
        job.attach("more", None)
        return Next(named, then=named)

    await app.workflows.enqueue(Batch([named], on_end=named))
    app.workflows.enqueue_sync(Batch([named]))
    app.cron("* * * * * *", named)
    async with app.running():
        for grow in (True, False):
            await app.jobs.wait((await parent.enqueue(grow)).id, 30)
        await until(lambda: sql("select from jobs where due_at is not null"))

    rows = sql(ROWS, "welcome")
    assert len(rows) >= 9
    assert rows == [expected] * len(rows)


async def test_a_follow_up_by_name_gets_its_own_workers_options(app, make_app, sql):
    owner_of(owner := make_app())
    publish(owner)
    from_sql = sql.value("select enqueue('work', queue => 'mail', follow_up => 'report')")
    named = NewJob.named("work", follow_up=NewJob.named("report", priority=1))
    for job_id in (from_sql, (await app.enqueue(named)).id):
        await app.jobs.cancel(job_id)

    assert sql("select queue, max_attempts, priority from live_jobs order by id") == [
        ("morgue", 2, 5),
        ("morgue", 2, 1),
    ]
    with pytest.raises(InvalidInput, match="no arguments"):
        NewJob.named("work", follow_up=NewJob.named("report", {"n": 1}))


async def test_middleware_adds_to_the_workers_meta(app, make_app, sql):
    declare(owner := make_app(), "welcome", queue="mail", meta={"team": "growth"})
    publish(owner)

    @app.around_enqueue
    def stamp(jobs):
        yield [job.options(meta={**job.meta, "saw": job.queue}) for job in jobs]

    @app.worker
    async def parent(job: Job):
        return Next(NewJob.named("welcome"))

    await app.enqueue(NewJob.named("welcome"))
    async with app.running():
        await app.jobs.wait((await parent.enqueue()).id, 30)
    metas = sql.column("select meta from jobs where worker = 'welcome'")
    assert metas == [{"team": "growth", "saw": "mail"}] * 2


async def test_a_workflow_refuses_a_unique_worker_by_name_too(app, make_app, sql):
    declare(owner := make_app(), "welcome", unique=True)
    publish(owner)
    with pytest.raises(InvalidInput, match="welcome: a job in a workflow cannot be unique"):
        await app.workflows.enqueue(Batch([NewJob.named("welcome")]))
    await app.workflows.enqueue(Batch([NewJob.named("welcome", unique=None)]))
    assert sql.states() == {"available": 1}


def test_a_workers_own_job_looks_nothing_up(app, sql):
    welcome = declare(app, "welcome")
    publish(app)
    with sql.connect() as conn:
        app.enqueue_many_sync([welcome.new()] * 10, conn=conn)
        scans = conn.execute(
            "select seq_scan + idx_scan from pg_stat_xact_user_tables"
            " where relname = 'published_workers'"
        )
        assert scans.fetchall() == [(0,)]


def test_the_view_shows_each_name(app, sql):
    owner_of(app, aliases=["greet"], **OPTIONS)
    publish(app)
    assert sql(
        "select name, current_name, queue, max_attempts, timeout::text, follow_up, partition_by"
        " from workers order by name"
    ) == [
        ("greet", "welcome", "mail", 1, "00:00:30", "report", "tenant"),
        ("report", "report", "morgue", 2, None, None, None),
        ("welcome", "welcome", "mail", 1, "00:00:30", "report", "tenant"),
    ]
