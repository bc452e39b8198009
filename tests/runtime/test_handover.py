"""A job that an app enqueues while its own node is idle."""

import asyncio
from contextlib import asynccontextmanager

import psycopg
import pytest

from stepwell import App, DatabaseUnavailable, Job, NewJob, Next
from stepwell.testing import Sandbox
from tests.support.waiting import until

HANDOVER = ("exchange(", '"job":{')
BORN_CLAIMED = "select id from jobs where started_at = created_at"


@pytest.fixture
def app(proxy, schema):
    """Its node gets no notifications, and seldom polls."""
    return App(proxy.url, schema=schema, queues={"default": 1}, notify=False, poll=10, grace=5)


@pytest.fixture
def note(app):
    @app.worker
    async def note(job: Job, text: str):
        note.texts.append(text)

    note.texts = []
    return note


async def until_idle(app):
    (node,) = app.enqueuer.local_nodes
    await until(lambda: node._exchanger.is_idle)


@asynccontextmanager
async def idle_node(app):
    async with app.running():
        await until_idle(app)
        yield


def holding(app):
    release = asyncio.Event()

    @app.worker
    async def hold(job: Job):
        await release.wait()

    return hold, release


def before_insert(sql, action):
    sql(f"""
        create function intrude() returns trigger language plpgsql
        as $$ begin {action}; return new; end $$;
        create trigger intrude before insert on live_jobs for each row execute function intrude()
    """)


async def test_it_starts_after_one_commit(app, note, sql):
    async with idle_node(app):
        ref = await note.enqueue("now")
        info = await app.jobs.wait(ref.id, 30)

    assert (info.state, info.attempt, ref.duplicate) == ("completed", 1, False)
    assert sql.column(BORN_CLAIMED) == [ref.id]
    assert sql("select from wakeups") == []


async def test_it_does_not_overtake_a_job_that_the_node_has_not_heard_of(app, note, make_app):
    async with idle_node(app):
        make_app(notify=False).enqueue_sync(note.new("first"))
        await note.enqueue("second")
        await until(lambda: len(note.texts) == 2)

    assert note.texts == ["first", "second"]


async def test_it_obeys_a_pause_that_the_node_has_not_heard_of(app, note, sql):
    async with idle_node(app):
        sql("insert into queues (name, paused) values ('default', true)")
        await note.enqueue("held")
        await until_idle(app)
        assert sql.states() == {"available": 1}


async def test_it_obeys_a_lower_limit_that_the_node_has_not_heard_of(make_app, sql):
    app = make_app(queues={"default": 2}, notify=False, poll=10)
    hold, release = holding(app)

    async with idle_node(app):
        await hold.enqueue()
        await until_idle(app)
        sql("insert into queues (name, node_limit) values ('default', 1)")
        await hold.enqueue()
        await until_idle(app)
        states = sql.states()
        release.set()
        await until(lambda: sql.states() == {"completed": 2})

    assert states == {"executing": 1, "available": 1}


async def test_successors_obey_a_lower_limit_that_the_node_has_not_heard_of(make_app, sql):
    app = make_app(queues={"default": 3}, notify=False, poll=10)
    hold, release = holding(app)

    @app.worker
    async def lower(job: Job):
        sql("insert into queues (name, node_limit) values ('default', 1)")
        return Next(hold.new(), hold.new())

    async with idle_node(app):
        await lower.enqueue()
        await until(lambda: {"completed", "executing"} <= sql.states().keys())
        states = sql.states()
        release.set()
        await until(lambda: sql.states() == {"completed": 3})

    assert states == {"completed": 1, "executing": 1, "available": 1}


async def test_a_sandbox_keeps_its_jobs_from_a_node_that_was_running(app, note, sql, url, schema):
    elsewhere = f"{schema}_sandbox"
    await App(url, schema=elsewhere).migrate()
    async with idle_node(app):
        with Sandbox(app, url, elsewhere) as sandbox:
            await note.enqueue("apart")
            await sandbox.assert_enqueued(note, args={"text": "apart"})

    assert sql.states() == {}


async def test_one_for_a_worker_that_the_node_lacks_is_left_for_others(app, note, sql):
    async with idle_node(app):
        await app.enqueue(NewJob.named("elsewhere"))
        assert sql.states() == {"available": 1}
        assert len(sql("select from wakeups")) == 1


async def test_many_at_once_each_run_once(app, note, sql):
    texts = [str(n) for n in range(20)]
    async with idle_node(app):
        refs = await asyncio.gather(*map(note.enqueue, texts))
        await until(lambda: sql.states() == {"completed": 20})

    assert sorted(note.texts, key=int) == texts
    stored = dict(sql("select id, args ->> 'text' from jobs"))
    assert [stored[ref.id] for ref in refs] == texts


async def test_a_refusal_reaches_the_caller_and_leaves_the_node_well(app, note, sql, caplog):
    before_insert(sql, "if new.args ->> 'text' = 'bad' then raise 'not that one'; end if")
    async with idle_node(app):
        with pytest.raises(psycopg.errors.RaiseException, match="not that one"):
            await note.enqueue("bad")
        await until_idle(app)
        await note.enqueue("good")
        await until(lambda: sql.states() == {"completed": 1})

    assert "the exchange" not in caplog.text


async def test_it_waits_for_a_lock_and_the_node_does_not(app, note, sql):
    before_insert(sql, "perform pg_advisory_xact_lock(7)")
    waiting = "select from pg_stat_activity where wait_event = 'advisory' and query ~ 'enqueue_b'"
    async with idle_node(app):
        with sql.connect() as holder:
            holder.execute("select pg_advisory_xact_lock(7)")
            await until_idle(app)
            enqueue = asyncio.create_task(note.enqueue("late"))
            await until(lambda: sql(waiting))
            await until_idle(app)
        await enqueue
        await until(lambda: sql.states() == {"completed": 1})


async def test_one_whose_reply_is_lost_is_not_inserted_twice(app, note, sql, proxy):
    async with idle_node(app):
        trap = proxy.swallow_reply(*HANDOVER)
        with pytest.raises(DatabaseUnavailable):
            await note.enqueue("once")
        await until(lambda: sql.states() == {"completed": 1})

    assert trap.answered
    assert (note.texts, sql("select attempt, errors from jobs")) == (["once"], [(1, [])])


async def test_a_connection_that_the_server_has_closed_fails_no_enqueue(app, note, sql, proxy):
    async with idle_node(app):
        (node,) = app.enqueuer.local_nodes
        proxy.drop_connections()
        await until(lambda: not node._exchanger.is_idle)
        await note.enqueue("after")
        await until(lambda: note.texts)


async def test_a_caller_that_is_cancelled_does_not_harm_the_node(app, note, sql, caplog):
    async with idle_node(app):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await note.enqueue("abandoned")
        await until(lambda: sql.states() == {"completed": 1})

    assert "the exchange" not in caplog.text


async def test_one_that_comes_as_the_node_stops_is_stored(app, note, sql):
    async with app:
        async with idle_node(app):
            enqueue = asyncio.create_task(note.enqueue("last"))
            await asyncio.sleep(0)
        ref = await enqueue

    assert sql.column("select id from jobs") == [ref.id]
