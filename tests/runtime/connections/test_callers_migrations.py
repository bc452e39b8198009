import secrets
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from stepwell import App, NewJob, SchemaError
from stepwell.queue.db import migrator
from stepwell.queue.db.migration import Migration, bundled
from stepwell.runtime.connections.caller import follow_sync
from tests.support.transactions import EVERY_DRIVER, transaction_of
from tests.support.waiting import until_sync

SETTINGS = "select current_setting('search_path') || ' ' || current_setting('lock_timeout')"
WAITING = "select from pg_stat_activity where pid = %s and wait_event = %s"


@pytest.fixture
def unmigrated(url):
    name = f"new_{secrets.token_hex(6)}"
    yield App(url, schema=name)
    with psycopg.connect(url) as conn:
        conn.execute(f"drop schema if exists {name} cascade")


def upgrade(conn, app, *scripts):
    """Migrate as a later release would, which has these migrations too."""
    later = [Migration("later", number, "test", sql) for number, sql in enumerate(scripts, 1)]
    schema = app._core.database.schema
    return follow_sync(conn, schema, migrator.apply(schema, [*bundled(), *later]))


@pytest.mark.parametrize("kind", EVERY_DRIVER)
def test_migrations_join_the_transaction_and_leave_its_settings(unmigrated, url, kind):
    with transaction_of(kind, url) as tx:
        defaults = tx.value(SETTINGS)
        tx.value("select set_config('search_path', 'mine, public', true)")
        tx.value("select set_config('lock_timeout', '77s', true)")
        assert tx.call(unmigrated, "migrate") == bundled()
        assert tx.call(unmigrated, "migrate") == []
        assert tx.value(SETTINGS) == "mine, public 77s"
        tx.rollback()
        assert tx.value(SETTINGS) == defaults
        assert (
            tx.value(f"select to_regnamespace('{unmigrated._core.database.schema.name}')") is None
        )


def test_on_an_autocommit_connection_they_are_all_or_nothing(app, url, sql):
    with psycopg.connect(url, autocommit=True, options="-c search_path=mine") as conn:
        with pytest.raises(psycopg.errors.DivisionByZero):
            upgrade(conn, app, "create table added ()", "select 1 / 0")
        applied = upgrade(conn, app, "create table added ()")
        assert conn.execute(SETTINGS).fetchone() == ("mine 0",)
    assert [str(step) for step in applied] == ["later 1 (test)"]
    assert sql("select from added") == []


def test_the_statement_applies_only_what_is_missing(app, url, sql):
    *earlier, last = bundled()
    schema = App(schema=f"{sql.schema}_old")._core.database.schema
    with psycopg.connect(url) as conn, conn.transaction(force_rollback=True):
        follow_sync(conn, schema, migrator.apply(schema, earlier))
        conn.execute(App(schema=schema.name).migration_sql())
        assert App(schema=schema.name).migrate_sync(conn=conn) == []
        latest = f"select name from {schema.quoted}.migrations order by ctid desc limit 1"
        assert conn.execute(latest).fetchone() == (last.name,)


def test_a_schema_that_is_too_new_is_refused(app, url):
    with psycopg.connect(url) as conn:
        upgrade(conn, app, "-- breaking\nselect")
        with pytest.raises(SchemaError, match="upgrade stepwell"):
            app.migrate_sync(conn=conn)


def test_a_second_migrator_waits_for_the_first_ones_commit(unmigrated, url, sql):
    with ThreadPoolExecutor() as pool, psycopg.connect(url) as second:
        with psycopg.connect(url) as first:
            unmigrated.migrate_sync(conn=first)
            pid = second.info.backend_pid
            applied = pool.submit(unmigrated.migrate_sync, conn=second)
            until_sync(lambda: sql(WAITING, pid, "advisory"))
        assert applied.result() == []


def test_a_migration_gives_way_while_a_table_is_in_use(app, url, sql):
    with ThreadPoolExecutor() as pool, psycopg.connect(url) as conn:
        with sql.connect() as reader:
            reader.execute("select from live_jobs")
            pid = conn.info.backend_pid
            applied = pool.submit(upgrade, conn, app, "alter table live_jobs add added integer")
            until_sync(lambda: sql(WAITING, pid, "PgSleep"))
            app.enqueue_sync(NewJob.named("work"))
        assert len(applied.result()) == 1
    assert sql("select added from live_jobs") == [(None,)]
