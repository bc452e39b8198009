"""What users have added to the schema, or set in it, survives an upgrade."""

import secrets

import pytest
from psycopg.conninfo import make_conninfo
from psycopg.errors import InsufficientPrivilege

from stepwell import App
from tests.support.sql import Sql
from tests.upgrade.catalog import catalog, differences
from tests.upgrade.work import assert_runs_to_its_end

pytestmark = pytest.mark.slow


@pytest.fixture
def sql(populated, databases):
    with Sql(databases.copy(populated.url), "stepwell") as sql:
        yield sql


def upgrade(sql):
    assert App(sql.url).migrate_sync() != []


OWN_OBJECTS = """
    create function charge(invoice jsonb) returns integer
    language sql return (invoice ->> 'cents')::integer;

    create procedure pay(invoice integer)
    language plpgsql as $$ begin perform stepwell.send_signal('paid:' || invoice); end $$;

    -- PostgreSQL records what a body of this form calls, and refuses to drop that.
    create function remind(name text) returns bigint
    language sql return enqueue('remind', json_build_object('name', name));

    create view dead_letters as select * from jobs where state = 'discarded';
    create view public.names as select id, comparable(args) ->> 'name' as name from jobs;

    create table public.orders (id integer);
    create function on_order() returns trigger language plpgsql
    as $$ begin perform stepwell.enqueue('ship', to_jsonb(new)); return new; end $$;
    create trigger on_order after insert on public.orders for each row execute function on_order();
"""


def test_their_functions_triggers_and_views_work_on(sql, populated, fresh):
    without = catalog(sql.url)
    sql(OWN_OBJECTS)
    theirs = differences(catalog(sql.url), without)
    # This session then holds plans from before the upgrade.
    sql("insert into public.orders values (0); select remind('nobody')")

    upgrade(sql)

    assert differences(catalog(sql.url), fresh.catalog) == theirs
    assert sql.value("""select charge('{"cents": 5}')""") == 5
    dead = sql.column("select name from dead_letters join public.names using (id) order by name")
    assert dead == ["discarded", "halting"]
    sql("insert into public.orders values (1); select remind('Ada'); call pay(7)")
    app = App(sql.url)
    assert [job.args for job in app.jobs.list_sync(worker="ship")] == [{"id": 1}, {"id": 0}]
    assert app.jobs.list_sync(worker="remind")[0].args == {"name": "Ada"}
    assert app.signals.send_sync("paid:7") is False

    assert app.jobs.delete_many_sync(worker=["ship", "remind"]) == 4
    assert_runs_to_its_end(sql.url, populated.reading)


def test_their_functions_may_have_any_of_our_names(sql, fresh):
    query = "select proname from pg_proc where pronamespace = 'stepwell'::regnamespace"
    with Sql(fresh.url, "stepwell") as today:
        names = {*sql.column(query), *today.column(query)}
    assert "enqueue" in names
    for name in names:
        sql(f"create function {name}(shape circle) returns text language sql return '{name}'")

    upgrade(sql)

    assert {sql.value(f"select {name}(shape => circle '0,0,1')") for name in names} == names


GRANTS = """
    grant usage on schema stepwell to {clerk}, {reader};
    grant usage on all sequences in schema stepwell, public to {clerk};
    grant select, insert, update, delete on all tables in schema stepwell, public to {clerk};
    alter default privileges in schema stepwell grant usage on sequences to {clerk};
    alter default privileges in schema stepwell
        grant select, insert, update, delete on tables to {clerk};

    grant select (id, state) on jobs to {reader};
    revoke execute on function enqueue, send_signal from public;
    grant execute on function enqueue, send_signal to {clerk};
"""


def test_their_grants_hold(sql, populated, superuser_url):
    clerk, reader = (f"{role}_{secrets.token_hex(4)}" for role in ("clerk", "reader"))
    with Sql(superuser_url, "public") as server:
        server(f"create role {clerk} login; create role {reader} login")
    sql(GRANTS.format(clerk=clerk, reader=reader))

    upgrade(sql)

    with Sql(make_conninfo(sql.url, user=reader), "stepwell") as read:
        assert read.value("select count(id) from jobs") == len(populated.reading["jobs"])
        for refused, why in {
            "select args from jobs": "view jobs",
            "select enqueue('ship')": "function enqueue",
            "select send_signal('paid')": "function send_signal",
        }.items():
            with pytest.raises(InsufficientPrivilege, match=why):
                read(refused)
    as_clerk = make_conninfo(sql.url, user=clerk)
    with Sql(as_clerk, "stepwell") as write:
        assert write.value("select enqueue('tidy')") > 0
    assert App(as_clerk).jobs.delete_many_sync(worker="tidy") == 1
    assert_runs_to_its_end(as_clerk, populated.reading)


def vacuum_settings(sql):
    """By oid, which a renamed table keeps."""
    rows = sql(
        "select t.oid, array(select option from unnest(t.reloptions || toast.reloptions) option"
        "                    where option like '%vacuum%' order by 1)"
        " from pg_class t left join pg_class toast on toast.oid = t.reltoastrelid"
        " where t.relnamespace = 'stepwell'::regnamespace and t.relkind = 'r'"
    )
    return dict(rows)


@pytest.mark.parametrize("profile", ["gentle", "server"])
def test_their_vacuum_profile_stays(sql, release, profile):
    default = vacuum_settings(sql)
    release.stepwell(sql.url, "vacuum", "tune", profile)
    chosen = vacuum_settings(sql)
    assert chosen != default

    upgrade(sql)

    after = vacuum_settings(sql)
    assert {oid: after.get(oid) for oid in chosen} == chosen
