from datetime import UTC, datetime

import psycopg
import pytest

from stepwell import Ended, Job, Unique
from tests.support.hand import work
from tests.support.workers import declare, publish

ROW = """
select to_jsonb(job) - 'id' - 'created_at' - 'run_at' - 'timed_at', round(extract(epoch from case
    when run_at > '2090-01-01' then run_at - '2090-01-01' else run_at - created_at end))
from live_jobs job
"""


@pytest.mark.parametrize(
    ("in_sql", "options"),
    [
        ("notify => false", {}),
        (
            "queue => 'mail', priority => 1, delay => '1 min', max_attempts => 3,"
            " timeout => '2.5 s', tags => '{a,b}', trace => 'continue'",
            {"queue": "mail", "priority": 1, "delay": 60, "max_attempts": 3, "timeout": 2.5}
            | {"tags": ["a", "b"], "trace": "continue"},
        ),
        ("at => '2099-01-01Z'", {"at": datetime(2099, 1, 1, tzinfo=UTC)}),
        ("unique_key => 'k'", {"unique": "k"}),
        ("unique_args => '{*}'", {"unique": True}),
        (
            "unique_args => '{a}', unique_period => '1 min'",
            {"unique": Unique(args=["a"], period=60)},
        ),
        ("unique_states => '{scheduled}'", {"unique": Unique(states=["scheduled"])}),
        ("on_conflict => 'debounce'", {"unique": Unique(on_conflict="debounce")}),
        (
            "unique_key => 'k', on_conflict => 'throttle'",
            {"unique": Unique("k", on_conflict="throttle")},
        ),
    ],
)
def test_sql_and_python_make_the_same_row(app, sql, in_sql, options):
    declare(app, "work")
    publish(app)
    sql(f"""select enqueue('work', '{{"a": 1, "b": null}}', {in_sql})""")
    from_sql = sql(ROW)
    sql("truncate live_jobs, unique_keys")
    app.enqueue_sync(work({"a": 1, "b": None}, **options))
    assert sql(ROW) == from_sql


@pytest.mark.parametrize(
    "args",
    ["json_build_object('id', new.id)", "to_jsonb(new)", "row_to_json(new)", """'{"id": 7}'"""],
)
async def test_a_trigger_enqueues_with_its_transaction(app, sql, schema, args):
    @app.worker
    async def ship(job: Job, id: int):
        return id

    sql(f"""
        create table orders (id int);
        create function on_order() returns trigger language plpgsql set search_path = pg_catalog
        as $$ begin perform {schema}.enqueue('ship', {args}); return new; end $$;
        create trigger ship after insert on orders for each row execute function on_order()
    """)
    with sql.connect() as conn:
        conn.execute("insert into orders values (6)")
        conn.rollback()
        conn.execute("insert into orders values (7)")
    [job_id] = sql.column("select id from jobs")
    async with app.running():
        assert (await app.jobs.wait(job_id, 30)).result == 7


async def test_sql_names_a_follow_up_and_a_trace(app, sql):
    @app.worker(queue="mail")
    async def mourn(job: Job, ended: Ended):
        return [ended.state, job.traceparent]

    trace = f"00-{'1' * 32}-{'2' * 16}-01"
    job_id = sql.value(
        "select enqueue('work', queue => 'mail', follow_up => 'mourn', traceparent => %s)", trace
    )
    await app.jobs.cancel(job_id)
    async with app.running():
        assert (await app.jobs.wait(job_id + 1, 30)).result == ["cancelled", trace]


def test_sql_refuses_a_wrong_value_by_name(sql):
    for given, named in {
        "''": "worker",
        "null": "worker",
        "'w', '[]'": "args",
        "'w', null": "args",
        "'w', json_build_object('a', repeat('x', 17000000))": "args",
        "'w', queue => repeat('q', 129)": "queue",
        "'w', priority => 10": "priority",
        "'w', max_attempts => 0": "max_attempts",
        "'w', delay => '-1 s'": "delay",
        "'w', delay => '1 s', at => now()": "delay or at",
        "'w', at => 'infinity'": "at must",
        "'w', timeout => '0'": "timeout",
        "'w', tags => '{a,null}'": "tags",
        "'w', unique_key => ''": "unique_key",
        "'w', unique_key => 'k', unique_args => '{a}'": "unique_key or unique_args",
        "'w', unique_args => '{null}'": "unique_args",
        "'w', unique_period => '0'": "unique_period",
        "'w', unique_period => '900000 years'": "unique_period",
        "'w', unique_states => '{done}'": "unique_states",
        "'w', on_conflict => 'replace'": "on_conflict",
        "'w', trace => 'new'": "trace",
        "'w', traceparent => repeat('0', 9000)": "traceparent",
    }.items():
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=f"stepwell: .*{named}"):
            sql(f"select enqueue({given})")
    assert sql.states() == {}
