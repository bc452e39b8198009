import asyncio
import json

import pytest
from psycopg.conninfo import make_conninfo

from stepwell import App, Job
from stepwell.runtime.doctor import listener, pruning, vacuuming
from stepwell.runtime.doctor.examination import examine
from tests.support.postgres import private_cluster


@pytest.fixture(scope="module")
def url():
    """The doctor sees the whole server, and so would see other tests."""
    with private_cluster(fsync="off", max_connections=40, max_prepared_transactions=1) as cluster:
        yield cluster.url


async def findings(app):
    return {check.name: check.findings for check in await examine(app) if check.findings}


@pytest.mark.slow
def test_a_role_without_rights_is_told_which_it_needs(cli, url, schema, sql):
    sql("create role onlooker login")
    flags = ["--database-url", make_conninfo(url, user="onlooker"), "--schema", schema]
    commands = (["doctor"], ["vacuum", "status"])
    for command in commands:
        ended = cli(*command, *flags)
        assert ended.code == 1
        assert "permission denied" in ended.err
        assert "USAGE on the schema and SELECT on its tables" in ended.err
    sql(f"grant usage on schema {schema} to onlooker")
    sql(f"grant select on all tables in schema {schema} to onlooker")
    assert [cli(*command, *flags).code for command in commands] == [0, 0]


def test_a_healthy_database_passes_every_check(cli, flags):
    ended = cli("doctor", *flags)
    assert (ended.code, ended.err) == (0, "")
    assert [line.split()[:2] for line in ended.out.splitlines()] == [
        ["ok", name]
        for name in (
            "schema",
            "nodes",
            "autovacuum",
            "history",
            "transactions",
            "connections",
            "listener",
        )
    ]


@pytest.mark.slow
async def test_queues_and_workers_that_no_node_serves_are_listed(app, cli, flags, sql):
    @app.worker(name="known.*")
    async def known(job: Job): ...

    sql("select enqueue('known.one', delay => '1 hour'), enqueue('new'), enqueue('new')")
    sql("select enqueue('known.one', queue => '[red]mail')")
    async with app.running():
        ended = await asyncio.to_thread(cli, "doctor", *flags)
    assert ended.code == 1
    assert [line.strip() for line in ended.out.splitlines() if " - " in line] == [
        '- no node serves the queue "[red]mail", which has 1 job',
        '- no node of the queue "default" has the worker "new", which has 2 jobs',
    ]
    assert ended.out.count("to fix: ") == 2


def test_an_old_schema_is_a_finding_and_the_server_is_still_examined(cli, flags, sql):
    sql("delete from migrations where layer = 'agents' and version > 1")
    ended = cli("doctor", "--json", *flags)
    report = json.loads(ended.out)
    assert (ended.code, report["ok"]) == (1, False)
    schema, *others = report["checks"]
    assert [finding["advice"] for finding in schema["findings"]] == ['run "stepwell migrate"']
    assert [check["name"] for check in others] == ["transactions", "connections", "listener"]


async def test_a_table_without_autovacuum_is_found(app, sql):
    sql("alter table live_jobs set (autovacuum_enabled = no)")
    [finding] = (await findings(app))["autovacuum"]
    assert finding.problem == "autovacuum is off for live_jobs"


async def test_the_advice_for_old_transactions_ends_them(app, sql, monkeypatch):
    monkeypatch.setattr(vacuuming, "OLD_SECONDS", 1e-6)
    sql("begin; select pg_current_xact_id(); prepare transaction 'it''s'")
    old = sql.connect()
    try:
        old.execute("select pg_current_xact_id()")
        found = (await findings(app))["transactions"]
        assert any("prepared transaction" in finding.problem for finding in found)
        assert any(f"pid {old.info.backend_pid}" in finding.problem for finding in found)
        for finding in found:
            sql(finding.advice.partition(": ")[2])
    finally:
        old.close()
    assert not sql("select from pg_prepared_xacts")


async def test_an_idle_reader_of_history_is_found_though_it_holds_no_snapshot(
    app, sql, monkeypatch
):
    monkeypatch.setattr(pruning, "LATE_SECONDS", 1e-6)
    sql("""
        create table finished_jobs_0_900 partition of finished_jobs
        for values from ('epoch') to (to_timestamp(900))
    """)
    assert await findings(app) == {}
    with sql.connect() as reader:
        reader.execute("select count(*) from jobs")
        [finding] = (await findings(app))["history"]
        assert finding.advice.endswith(f"pg_terminate_backend({reader.info.backend_pid})")


async def test_a_listener_that_finds_no_free_connection_is_not_called_deaf(url, schema, sql):
    sql(f"""
        create role lonely login connection limit 1;
        grant usage on schema {schema} to lonely;
        grant select on all tables in schema {schema} to lonely
    """)
    [finding] = (await findings(App(make_conninfo(url, user="lonely"), schema=schema)))["listener"]
    assert "too many connections" in finding.problem
    assert finding.advice.startswith("free a connection")


async def test_nodes_that_could_use_up_the_connections_are_found(app):
    async with app.running(), app.running():
        [finding] = (await findings(app))["connections"]
    assert "2 nodes may open 50" in finding.problem
    assert "max_connections" in finding.advice


async def test_a_listener_on_another_database_is_deaf(make_app, url, monkeypatch):
    monkeypatch.setattr(listener, "_PATIENCE", 0.1)
    elsewhere = make_conninfo(url, dbname="template1")
    [finding] = (await findings(make_app(listen_url=elsewhere)))["listener"]
    assert "do not reach it" in finding.problem
    assert "listener" not in await findings(make_app(listen_url=elsewhere, notify=False))
