import asyncio
import secrets

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from stepwell import App, Job, SchemaError
from stepwell.queue.db import connection, migrator
from stepwell.queue.db.connector import Connector
from stepwell.queue.db.migration import Migration, bundled
from stepwell.queue.db.statement import Schema
from tests.support.hand import work
from tests.support.sql import Sql
from tests.support.waiting import until


@pytest.fixture
def fresh(superuser_url):
    """The URL of an empty database that belongs to a role with no special rights."""
    name = f"plain_{secrets.token_hex(6)}"
    with psycopg.connect(superuser_url, autocommit=True) as conn:
        conn.execute(f"create role {name} login")
        conn.execute(f"create database {name} owner {name}")
        yield make_conninfo(superuser_url, user=name, dbname=name)
        conn.execute(f"drop database {name} with (force)")
        conn.execute(f"drop role {name}")


def test_each_layer_numbers_its_migrations_without_gaps():
    for layer in ("queue", "agents"):
        versions = [step.version for step in bundled() if step.layer == layer]
        assert versions == list(range(1, len(versions) + 1))


def with_echo(app):
    @app.worker
    async def echo(job: Job, value: str):
        return value

    return echo


async def apply(url, schema, text):
    steps = [*bundled(), Migration("queue", 999, "future", text)]
    async with await connection.connect(Connector(url)) as conn:
        migration = migrator.apply(Schema(schema), steps)
        return await connection.run_routine(conn, Schema(schema), migration)


async def test_eight_migrators_at_once_apply_each_step_once(fresh):
    applied = await asyncio.gather(*[App(fresh).migrate() for _ in range(8)])
    assert sorted(map(len, applied)) == [0] * 7 + [len(bundled())]


async def test_a_role_that_is_no_superuser_migrates_and_runs_a_node(fresh, caplog):
    app = App(fresh)
    echo = with_echo(app)
    await app.migrate()
    with Sql(fresh, "stepwell") as sql:
        assert sql.value("show is_superuser") == "off"
        async with app.running():
            assert (await app.jobs.wait((await echo.enqueue("hi")).id, 30)).result == "hi"
            await until(lambda: sql("select from history_partitions"))
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


async def test_schemas_with_odd_names_do_not_cross(fresh):
    names = ["a \"B\" 'c' %s $$ {schema}; é".ljust(61, "x") + end for end in "12"]
    apps = [App(fresh, schema=name) for name in names]
    workers = [with_echo(app) for app in apps]
    await asyncio.gather(*[app.migrate() for app in apps])
    async with apps[0].running(), apps[1].running():
        for app, echo, name in zip(apps, workers, names, strict=True):
            assert (await echo.enqueue(name)).id == 1
            assert (await app.jobs.wait(1, 30)).result == name
    with Sql(fresh, names[0]) as first, Sql(fresh, names[1]) as second:
        assert first.value("select channel()") != second.value("select channel()")


def test_the_printed_script_is_a_whole_migration(fresh):
    with psycopg.connect(fresh) as conn:
        conn.execute(migrator.script(Schema("stepwell"), bundled()))
    assert App(fresh).migrate_sync() == []
    assert App(fresh).enqueue_sync(work()).id == 1


async def test_a_migration_that_fails_leaves_nothing(url, schema, sql):
    with pytest.raises(psycopg.errors.DivisionByZero):
        await apply(url, schema, "create table half (); select 1 / 0;")
    assert sql("select to_regclass('half'), max(version) < 999 from migrations") == [(None, True)]


async def test_jobs_go_on_while_a_migration_waits_for_a_lock_and_after_it(app, url, schema, sql):
    echo = with_echo(app)
    waiting = "select from pg_locks where relation = 'live_jobs'::regclass and not granted"
    text = "alter table live_jobs add extra int;"

    async def run_a_job():
        return (await app.jobs.wait((await echo.enqueue("hi")).id, 30)).result

    async with app.running():
        with sql.connect() as reader:
            reader.execute("select from live_jobs")
            migration = asyncio.create_task(apply(url, schema, text))
            await until(lambda: sql(waiting))
            assert await run_a_job() == "hi"
            assert not migration.done()
        while not migration.done():
            assert await run_a_job() == "hi"
        assert len(migration.result()) == 1
        assert await run_a_job() == "hi"


async def assert_refused(url, schema, message):
    """Every way in gives `message`, and the caller's transaction stays usable."""
    with pytest.raises(SchemaError, match=message):
        await App(url, schema=schema).enqueue(work())
    with pytest.raises(SchemaError, match=message):
        async with App(url, schema=schema).running():
            pass
    async with await psycopg.AsyncConnection.connect(url) as conn:
        with pytest.raises(SchemaError, match=message):
            await App(url, schema=schema).enqueue(work(), conn=conn)
        await conn.execute("select 1")
    with psycopg.connect(url) as conn:
        with pytest.raises(SchemaError, match=message):
            App(url, schema=schema).enqueue_sync(work(), conn=conn)
        conn.execute("select 1")


async def test_a_missing_schema_is_refused(url):
    await assert_refused(
        url, "absent", 'schema "absent" has not been set up: run "stepwell migrate"'
    )


async def test_an_older_schema_is_refused(url, schema, sql):
    sql("delete from migrations where layer = 'queue' and version > 9")
    await assert_refused(url, schema, r'version 9, this release needs \d+: run "stepwell migrate"')


async def test_a_schema_with_older_functions_is_refused(url, schema, sql):
    sql("update migrations set version = 0 where layer = 'sql'")
    await assert_refused(
        url, schema, r'sql version 0, this release needs \d+: run "stepwell migrate"'
    )


async def test_a_breaking_migration_stops_nodes_and_refuses_clients(make_app, url, schema):
    with pytest.raises(SchemaError, match="upgrade stepwell"):  # noqa: PT012
        async with make_app(lease=2).running() as node:
            await apply(url, schema, "-- breaking\nselect 1;")
            await asyncio.wait_for(node.stopped(), 30)
    await assert_refused(url, schema, "version 999, .* upgrade stepwell")


async def test_a_client_takes_a_newer_schema_that_breaks_nothing(app, url, schema):
    await apply(url, schema, "create table newer ();")
    assert await app.migrate() == []
    assert (await app.enqueue(work())).id == 1
