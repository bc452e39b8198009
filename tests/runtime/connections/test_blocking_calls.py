"""Client calls need no thread or event loop of their own, and share one pool in a process."""

import asyncio
import gc
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from stepwell import App, NewJob
from stepwell.agents import Agent
from stepwell.testing import ScriptedModel
from tests.agents.scripts import echo
from tests.support.waiting import until, until_sync

JOB = NewJob.named("work")
OURS = """
    select pid from pg_stat_activity
    where datname = current_database() and application_name = 'stepwell'
"""
BLOCKED = f"{OURS} and wait_event_type = 'Lock'"

FORKING_FROM_C = """
import ctypes, os, sys, threading
from stepwell import App, NewJob

app = App(sys.argv[1], schema=sys.argv[2], pool=2)
first = app.enqueue_sync(NewJob.named("before"))
waiter = threading.Thread(target=app.jobs.wait_sync, args=[first.id])
waiter.start()
app.jobs.count_sync()
for _ in range(3):
    if ctypes.PyDLL(None).fork() == 0:
        for _ in range(20):
            ref = app.enqueue_sync(NewJob.named("child"))
            app.jobs.cancel_sync(ref.id)
            assert app.jobs.wait_sync(ref.id, timeout=30).id == ref.id
        os._exit(0)
assert [os.wait()[1] for _ in range(3)] == [0, 0, 0]
app.jobs.cancel_sync(first.id)
waiter.join()
"""


def test_no_thread_or_event_loop_is_made(url, sql, monkeypatch):
    def refuse(*args, **kwargs):
        pytest.fail("a blocking call made a thread or an event loop")

    app = App(url, schema="fresh")
    agent = Agent(app, "shop", model=ScriptedModel(echo))
    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setattr(asyncio.BaseEventLoop, "__init__", refuse)

    assert app.migrate_sync()
    ref = app.enqueue_sync(JOB)
    with pytest.raises(TimeoutError, match="has not ended"):
        app.jobs.wait_sync(ref.id, timeout=0.05)
    assert app.jobs.cancel_many_sync(everything=True) == 1
    assert app.jobs.wait_sync(ref.id).state == "cancelled"
    assert app.encryption.usage_sync() == []
    run = agent.start_sync("hi")
    with pytest.raises(TimeoutError, match="waits for a node"):
        run.result_sync(timeout=0)
    assert run.cancel_sync()
    assert list(run.events_sync())
    assert agent.resume_sync(run.id).info_sync().state in ("queued", "running")


@pytest.mark.slow
def test_a_fork_that_runs_no_hooks_leaves_the_parents_calls_alone(url, schema, sql):
    command = [sys.executable, "-c", FORKING_FROM_C, url, schema]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stderr) == (0, "")
    assert sql.states() == {"cancelled": 61}


def test_a_crowd_of_first_calls_and_waits_keeps_to_the_pool(proxy, schema, sql):
    app = App(proxy.url, schema=schema, pool=2)

    def enqueue_and_wait(number):
        if number % 10:
            return app.jobs.wait_sync(app.enqueue_sync(JOB).id).state
        return asyncio.run(app.jobs.wait(app.enqueue_sync(JOB).id)).state

    with ThreadPoolExecutor(50) as threads:
        states = threads.map(enqueue_and_wait, range(50))
        try:
            until_sync(lambda: sql.states() == {"available": 50})
        finally:
            app.jobs.cancel_many_sync(everything=True)
        assert set(states) == {"cancelled"}
    assert len(proxy.links) <= 2


def test_the_others_go_on_when_the_waiter_that_polls_gives_up(app):
    never, soon = app.enqueue_many_sync([JOB, JOB])
    with ThreadPoolExecutor(2) as threads:
        impatient = threads.submit(app.jobs.wait_sync, never.id, 0.3)
        until_sync(impatient.running)
        patient = threads.submit(app.jobs.wait_sync, soon.id, 30)
        assert isinstance(impatient.exception(), TimeoutError)
        app.jobs.cancel_sync(soon.id)
        assert patient.result().state == "cancelled"


def test_a_wait_keeps_its_timeout_when_the_server_is_silent(proxy, schema):
    app = App(proxy.url, schema=schema)
    ref = app.enqueue_sync(JOB)
    proxy.go_silent()
    with pytest.raises(TimeoutError, match="has not ended after 1 s"):
        app.jobs.wait_sync(ref.id, timeout=1)


def test_an_interrupted_call_is_cancelled_on_the_server(make_app, sql):
    app = make_app(pool=1)

    def interrupt():
        until_sync(lambda: sql(BLOCKED))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with sql.connect() as holder, ThreadPoolExecutor(1) as thread:
            holder.execute("lock table live_jobs")
            thread.submit(interrupt)
            with pytest.raises(KeyboardInterrupt):
                app.enqueue_sync(JOB)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert app.jobs.count_sync() == 0


def test_a_blocking_call_tries_each_host(url, schema, tmp_path):
    hosts = f"{tmp_path},{conninfo_to_dict(url)['host']}"
    assert App(make_conninfo(url, host=hosts), schema=schema).enqueue_sync(JOB).id == 1


async def test_a_blocking_call_does_not_wait_for_the_loop_that_it_blocks(make_app, sql):
    app = make_app(pool=1)
    with sql.connect() as holder:
        holder.execute("lock table signals")
        sending = asyncio.create_task(app.signals.send("go"))
        await until(lambda: sql(BLOCKED))
        assert app.enqueue_sync(JOB).id == 1
    assert await sending
    await until(lambda: len(sql(OURS)) == 1)


def test_loops_that_come_and_go_share_their_connections(proxy, schema):
    app = App(proxy.url, schema=schema)
    for _ in range(10):
        ref = asyncio.run(app.enqueue(JOB))
        app.jobs.cancel_sync(ref.id)
        assert asyncio.run(app.jobs.wait(ref.id)).state == "cancelled"
    assert len(proxy.links) == 1


def test_a_loop_that_is_closed_in_mid_call_gives_its_connection_up(make_app, sql):
    app, loop = make_app(pool=1), asyncio.new_event_loop()
    with sql.connect() as holder:
        holder.execute("lock table signals")
        sending = loop.create_task(app.signals.send("go"))
        loop.run_until_complete(until(lambda: sql(BLOCKED)))
        loop.close()
        assert app.enqueue_sync(JOB).id == 1
        until_sync(lambda: not sql(BLOCKED))
    assert not sending.done()


def test_a_loop_that_is_stopped_in_mid_call_holds_up_no_other_caller(make_app, sql):
    app = make_app(pool=1)
    with closing(asyncio.new_event_loop()) as loop:
        with sql.connect() as holder:
            holder.execute("lock table signals")
            sending = loop.create_task(app.signals.send("go"))
            loop.run_until_complete(until(lambda: sql(BLOCKED)))
            assert app.enqueue_sync(JOB).id == 1
        assert loop.run_until_complete(sending)


async def test_idle_connections_close_on_an_event_loop(app, sql, monkeypatch):
    monkeypatch.setattr("stepwell.runtime.connections.pool._LONGEST_IDLE", 0.1)
    for _ in range(2):
        await app.enqueue(JOB)
        await until(lambda: not sql(OURS))


def test_connections_close_with_the_block_or_with_the_app(make_app, sql):
    async def opened():
        async with app:
            await app.enqueue(JOB)

    app = make_app()
    asyncio.run(opened())
    until_sync(lambda: not sql(OURS))
    app.enqueue_sync(JOB)
    assert sql(OURS)
    app = None
    gc.collect()
    until_sync(lambda: not sql(OURS))
