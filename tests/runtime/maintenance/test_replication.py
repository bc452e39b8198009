"""A real logical subscriber follows the whole schema, through pruning and migrations."""

import secrets
import subprocess

import pytest
from psycopg.conninfo import make_conninfo
from psycopg.sql import SQL, Literal

from stepwell import App, Batch, Job, Queue, Rate, Retention, Unique, Wait
from stepwell.agents import Agent
from stepwell.queue.db import connection, migrator
from stepwell.queue.db.connector import Connector
from stepwell.queue.db.migration import Migration, bundled
from stepwell.queue.db.statement import Schema
from stepwell.queue.storage import history, prune
from stepwell.runtime.maintenance.pruner import Pruner
from stepwell.testing import ScriptedModel
from tests.support.history import add_expired_partition, add_history, attach_all
from tests.support.postgres import private_cluster
from tests.support.sql import Sql
from tests.support.waiting import until

PARTITIONS = "select name from history_partitions order by 1"
TABLES = """
    select relname from pg_class
    where relnamespace = current_schema()::regnamespace and relkind = 'r' and relpersistence = 'p'
"""
VIA_ROOT = " with (publish_via_partition_root)"
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    settings = {"wal_level": "logical", "wal_retrieve_retry_interval": "20ms", "fsync": "off"}
    with private_cluster(**settings) as cluster, Sql(cluster.url, "public") as sql:
        yield sql


def new_database(server):
    server(f"create database {(name := f'test_{secrets.token_hex(6)}')}")
    return make_conninfo(server.url, dbname=name)


@pytest.fixture
def url(server):
    return new_database(server)


@pytest.fixture
def subscriber(server, sql):
    with Sql(new_database(server), sql.schema) as subscriber:
        yield subscriber
        subscriber("drop subscription if exists copy")


def publish(sql, what):
    if "in schema" in what and int(sql.value("show server_version_num")) < 150_000:
        pytest.skip("PostgreSQL 14 cannot publish a schema")
    sql(f"create publication everything for {what}")


def copy_schema(sql, subscriber):
    programs = sql.value("select setting from pg_config where name = 'BINDIR'")
    dump = [f"{programs}/pg_dump", "--schema-only", "--no-publications", sql.url]
    script = subprocess.run(dump, capture_output=True, check=True).stdout
    restore = [f"{programs}/psql", "-qX", "--set=ON_ERROR_STOP=1", subscriber.url]
    subprocess.run(restore, input=script, capture_output=True, check=True)


async def subscribe(sql, subscriber):
    # Within one cluster, a subscription that makes its own slot waits for itself.
    slot = sql.value(
        "select slot_name from pg_create_logical_replication_slot(current_database(), 'pgoutput')"
    )
    subscriber(
        SQL(
            "create subscription copy connection {} publication everything"
            " with (create_slot = false, slot_name = {})"
        ).format(Literal(sql.url), Literal(slot))
    )
    await until(lambda: not subscriber("select from pg_subscription_rel where srsubstate <> 'r'"))


async def caught_up(sql, subscriber, tables):
    def rows(side):
        return {name: side.column(f"select t::text from {name} t order by 1") for name in tables}

    await until(lambda: rows(subscriber) == rows(sql))


async def use_everything(make_app):
    app = make_app(
        retention=Retention(completed=1), queues={"default": Queue(rate=Rate(100, per=1))}
    )
    agent = Agent(app, "greeter", model=ScriptedModel(lambda request: "Hello"))

    @app.worker(max_attempts=1)
    async def work(job: Job, fail: bool = False):
        paid = await job.signal("paid", timeout=60)
        assert not fail
        return paid if isinstance(paid, Wait) else {"paid": paid.payload}

    async with app.running():
        flow = await app.workflows.enqueue(Batch([work.new()], on_end=work.new()))
        await app.enqueue(work.new().options(unique=Unique(period=0.1), sequence="line"))
        await app.signals.send("paid", {"cents": 1})
        await app.signals.send("for the pruner", keep=0)
        await app.workflows.wait(flow.id, 30)
        failed = await work.enqueue(fail=True)
        await app.jobs.wait(failed.id, 30)
        await app.jobs.retry(failed.id)
        await app.jobs.wait(failed.id, 30)
        await app.jobs.delete(failed.id)
        await (await agent.start("Hi")).result(timeout=30)


@pytest.mark.parametrize(
    "what",
    [
        "all tables",
        pytest.param("all tables" + VIA_ROOT, marks=slow),
        pytest.param("tables in schema under_test", marks=slow),
        pytest.param("table finished_jobs", marks=slow),
        pytest.param("table finished_jobs" + VIA_ROOT, marks=slow),
    ],
)
async def test_a_subscriber_keeps_up_and_is_pruned_too(
    app, make_app, sql, subscriber, monkeypatch, what
):
    monkeypatch.setattr(prune, "WAKEUPS_KEPT", 0.01)
    await attach_all(app)
    add_expired_partition(sql)
    add_history(sql, 5001, "800 s", since="to_timestamp(0)")
    add_history(sql, 1, "1 hour 20 minutes")
    partitions = sql.column(PARTITIONS)
    publish(sql, what)
    copy_schema(sql, subscriber)
    await subscribe(sql, subscriber)
    assert subscriber.value("select count(*) from finished_jobs") == 5002

    await use_everything(make_app)
    pruner = Pruner(app._core.database)

    async def pruned():
        await pruner.prune()
        return sql.states() == {"discarded": 1} and not sql("select from wakeups")

    await until(pruned)
    await caught_up(
        sql, subscriber, ["finished_jobs"] if "finished" in what else sql.column(TABLES)
    )
    assert sql.column(PARTITIONS) == partitions
    assert await app._core.database.run(history.overdue()) == 0


@slow
async def test_a_subscriber_is_set_up_and_upgraded_by_migrating_it_first(app, sql, subscriber):
    await App(subscriber.url, schema=sql.schema).migrate()
    publish(sql, "all tables")
    await subscribe(sql, subscriber)

    change = "create table later (id int primary key); insert into churning_tables values ('later')"
    steps = [*bundled()[:-1], Migration("queue", 999, "later", change)]
    steps.append(Migration("sql", 999, "functions", bundled()[-1].sql))
    for side in (subscriber, sql):
        async with await connection.connect(Connector(side.url)) as conn:
            schema = Schema(sql.schema)
            await connection.run_routine(conn, schema, migrator.apply(schema, steps))
    sql("select enqueue('work')")
    await caught_up(sql, subscriber, sql.column(TABLES))


async def test_partitions_are_dropped_unless_history_itself_is_published(app, sql):
    async def changes():
        run = app._core.database.run
        return bool(await run(prune.drop_partition())), bool(await run(prune.attach_partition()))

    add_expired_partition(sql)
    publish(sql, "table finished_jobs_default")
    assert await changes() == (False, False)
    sql("alter publication everything set table live_jobs")
    assert await changes() == (True, True)


async def test_every_table_has_a_primary_key_as_its_replica_identity(app, sql):
    await attach_all(app)
    assert not sql("""
        select relname from pg_class
        where relnamespace = current_schema()::regnamespace and relkind in ('r', 'p') and (
            relreplident <> 'd'
            or not exists (select from pg_index where indrelid = oid and indisprimary)
        )
    """)
