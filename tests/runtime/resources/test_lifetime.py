"""When resources open and close, and who shares them."""

import asyncio
import contextvars
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import anyio
import pytest

from stepwell import ConfigError, Job, ResourceError
from stepwell.agents import Agent, Reply, ToolCall
from stepwell.testing import ScriptedModel
from tests.support.waiting import until


async def result_of(app, job):
    info = await app.jobs.wait((await app.enqueue(job)).id, timeout=30)
    assert info.state == "completed", info.errors
    return info.result


async def test_they_open_in_order_before_the_first_job_and_close_in_reverse(app, define, events):
    first = define("first")
    define("second", plain=True, opening=lambda: events.append(f"given {first.get()[0]}"))
    define("third", closing=lambda: events.append(f"still {first.get()[0]}"))

    @app.worker
    def work(job: Job):
        events.append("job")

    for _ in range(2):
        events.clear()
        ref = await work.enqueue()
        async with app.running():
            await app.jobs.wait(ref.id, timeout=30)
        assert events == [
            *("open first", "given first", "open second", "open third", "job"),
            *("still first", "close third", "close second", "close first"),
        ]
        with pytest.raises(ResourceError, match=r'"first" is not open: use it in a job'):
            first.get()


async def test_every_kind_of_user_code_gets_the_one_value(app, define):
    seen = define("seen")

    @dataclass
    class Row:
        number: int

    @app.around_run
    async def middleware(job, call_next):
        seen.get().append("middleware")
        return await call_next()

    @app.on_discard
    def hook(info):
        seen.get().append("hook")

    @app.worker(max_attempts=1)
    def plain(job: Job):
        with ThreadPoolExecutor() as threads:  # They have no context of the job's.
            threads.submit(lambda: seen.get().append("thread")).result()
        raise ValueError

    @app.chunk_worker(Row, size=1)
    def chunk(jobs):
        seen.get().append("chunk")

    def script(messages):
        return Reply(tool_calls=[ToolCall("tool", {})]) if len(messages) == 1 else "done"

    agent = Agent(app, "agent", model=ScriptedModel(script))

    @agent.tool
    def tool():
        seen.get().append("tool")

    @agent.step(on="end")
    async def end(ctx, ended):
        seen.get().append("end")

    await app.enqueue_many([plain.new(), chunk.new(1)])
    async with app.running():
        await agent.start("hello")
        users = {"seen", "middleware", "hook", "thread", "chunk", "tool", "end"}
        await until(lambda: set(seen.get()) == users)


async def test_every_form_of_function(app, events):
    @app.resource
    @contextmanager
    def wrapped():
        yield 1
        events.append("wrapped")

    @asynccontextmanager
    async def connect(number):
        yield number
        events.append(number)

    @app.resource
    def passed_on():
        return connect(2)

    @app.resource
    @asynccontextmanager
    async def wrapped_async():
        yield 3
        events.append("wrapped_async")

    @app.resource
    async def awaited():
        return 4

    lock = app.resource(lambda: threading.Lock())
    async with app:
        assert [each.get() for each in (wrapped, passed_on, wrapped_async, awaited)] == [1, 2, 3, 4]
        assert not lock.get().locked()
    assert events == ["wrapped_async", 2, "wrapped"]


def test_a_wrong_definition_is_refused(app):
    def client(settings):
        yield

    for function in (client, contextmanager(client)):
        with pytest.raises(ConfigError, match='"client" cannot take arguments'):
            app.resource(function)
    with pytest.raises(ConfigError, match="takes a function"):
        app.resource(object())


async def test_each_is_closed_in_the_task_or_thread_that_opened_it(app, events, caplog):
    variable = contextvars.ContextVar("variable")

    @app.resource
    async def group():
        token = variable.set(1)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(anyio.sleep_forever)
            yield tasks
            tasks.cancel_scope.cancel()
        variable.reset(token)
        events.append("group")

    @app.resource
    def bound_to_its_thread():
        conn = sqlite3.connect(":memory:")
        yield conn
        conn.close()
        events.append("thread")

    await asyncio.create_task(app.__aenter__())
    await asyncio.create_task(app.__aexit__())
    assert (events, caplog.text) == (["thread", "group"], "")


async def test_a_job_keeps_them_through_the_grace_period(app, define, events):
    shared, go = define("shared"), threading.Event()

    @app.worker
    def slow(job: Job):
        events.append("started")
        go.wait(30)
        events.append(f"used {shared.get()[0]}")

    await slow.enqueue()
    async with app.running() as node:
        await until(lambda: "started" in events)
        node.request_stop()
        asyncio.get_running_loop().call_soon(go.set)
    assert events == ["open shared", "started", "used shared", "close shared"]


async def test_they_outlast_the_jobs_of_a_block_that_is_cancelled_again_and_again(
    app, define, events
):
    shared = define("shared")

    @app.worker
    async def endless(job: Job):
        events.append("started")
        try:
            await asyncio.Event().wait()
        finally:
            events.append(f"used {shared.get()[0]}")

    await endless.enqueue()
    with anyio.CancelScope() as scope:
        async with app.running() as node:
            await until(lambda: "started" in events)
            scope.cancel()
    await node.stopped()
    await until(lambda: "close shared" in events)
    assert events == ["open shared", "started", "used shared", "close shared"]


async def test_nodes_that_start_together_share_them_until_the_last_stops(app, define, events):
    shared = define("shared")
    define("plain", plain=True)
    blocks = app.running(), app.running()
    await asyncio.gather(*(block.__aenter__() for block in blocks))
    await blocks[0].__aexit__(None, None, None)
    assert (shared.get(), events) == (["shared"], ["open shared", "open plain"])
    await blocks[1].__aexit__(None, None, None)
    assert events[2:] == ["close plain", "close shared"]


async def test_a_node_on_another_loop_shares_only_what_belongs_to_no_loop(app, define, events):
    define("plain", plain=True)

    @app.resource
    async def loop():
        return id(asyncio.get_running_loop())

    derived = app.resource(lambda: [loop.get()])

    def ask(job: Job):
        return [loop.get(), *derived.get()]

    here, there = (app.worker(name=name, queue=name)(ask) for name in ("here", "there"))
    done, other = threading.Event(), []

    async def serve():
        async with app.running(["there"]):
            other.append(id(asyncio.get_running_loop()))
            await asyncio.to_thread(done.wait, 30)

    async with app.running(["here"]):
        serving = asyncio.create_task(asyncio.to_thread(asyncio.run, serve()))
        try:
            assert await result_of(app, there.new()) == [(await until(lambda: other))[0]] * 2
            assert await result_of(app, here.new()) == [id(asyncio.get_running_loop())] * 2
        finally:
            done.set()
            await serving
        assert events == ["open plain"]
    assert events == ["open plain", "close plain"]


async def test_a_resource_may_enter_and_use_its_app(app, events):
    @app.resource
    async def queues():
        async with app:
            yield await app.jobs.count()
        events.append("closed")

    async with app:
        assert queues.get() == 0
    assert events == ["closed"]


def test_a_blocking_program_opens_them_with_a_plain_block(app, define, events):
    first, second = define("first"), define("second", plain=True)
    with app:
        assert first.get() + second.get() == ["first", "second"]
    assert events == ["open first", "open second", "close second", "close first"]

    define("broken", opening=lambda: 1 / 0)
    with pytest.raises(ResourceError, match='"broken" failed to open'), app:
        pass
    assert events[4:] == events[:4]
