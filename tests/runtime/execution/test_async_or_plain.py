"""The function that is called decides whether it runs on the event loop or in a thread."""

import asyncio
import contextvars
import functools
import threading

import pytest

from stepwell import Job

tenant = contextvars.ContextVar("tenant", default=None)


def place():
    return "loop" if threading.current_thread() is threading.main_thread() else "thread"


async def async_place(job: Job):
    return place()


def plain_place(job: Job):
    return place()


def blocking(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return asyncio.run(function(*args, **kwargs))

    return wrapper


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        tenant.set("acme")
        return function(*args, **kwargs)

    return wrapper


def made_async(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class AsyncCallable:
    async def __call__(self, job: Job):
        return place()


class BlockingCallable:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, job):
        return asyncio.run(self.__wrapped__(job))


FUNCTIONS = {
    "blocking": (blocking(async_place), "thread"),
    "partial of blocking": (functools.partial(blocking(async_place)), "thread"),
    "blocking object": (BlockingCallable(async_place), "thread"),
    "passing on": (passing_on(async_place), "loop"),
    "made async": (made_async(plain_place), "loop"),
    "partial": (functools.partial(async_place), "loop"),
    "object": (AsyncCallable(), "loop"),
    "method": (AsyncCallable().__call__, "loop"),
}


async def test_each_kind_of_function_runs_where_its_own_code_needs(app):
    workers = [app.worker(name=name, max_attempts=1)(each) for name, (each, _) in FUNCTIONS.items()]
    async with app.running():
        refs = await app.enqueue_many([worker.new() for worker in workers])
        jobs = [await app.jobs.wait(ref.id, timeout=30) for ref in refs]

    assert {job.worker: job.result for job in jobs} == {
        name: expected for name, (_, expected) in FUNCTIONS.items()
    }


async def test_a_coroutine_sees_the_variables_that_its_plain_decorator_set(app):
    @app.worker
    @passing_on
    async def whose(job: Job):
        return tenant.get()

    async with app.running():
        assert (await app.jobs.wait((await whose.enqueue()).id, timeout=30)).result == "acme"


async def test_a_jobs_calls_work_on_a_loop_that_its_worker_runs(make_app, sql):
    app = make_app(transaction_pool=1)
    sql("create table written (job bigint)")

    @app.worker(max_attempts=1)
    @blocking
    async def busy(job: Job):
        await asyncio.gather(*(job.set_progress(step) for step in range(10)))
        await (await job.transaction()).execute(
            f"insert into {sql.schema}.written values (%s)", [job.id]
        )

    async with app.running():
        refs = await app.enqueue_many([busy.new()] * 4)
        states = [(await app.jobs.wait(ref.id, timeout=30)).state for ref in refs]

    assert states == ["completed"] * 4
    assert sorted(sql.column("select job from written")) == [ref.id for ref in refs]


async def test_hooks_follow_the_same_rule(app):
    seen = asyncio.Queue()
    loop = asyncio.get_running_loop()

    class Middleware:
        async def __call__(self, job, call_next):
            seen.put_nowait("middleware")
            return await call_next()

    app.around_run(Middleware())
    with pytest.raises(ValueError, match="takes an async function"):
        app.around_run(blocking(Middleware().__call__))

    @app.on_discard
    @blocking
    async def discarded(info):
        loop.call_soon_threadsafe(seen.put_nowait, place())

    @app.worker(max_attempts=1)
    async def fails(job: Job):
        raise ValueError

    async with app.running(), asyncio.timeout(30):
        await fails.enqueue()
        assert [await seen.get(), await seen.get()] == ["middleware", "thread"]
