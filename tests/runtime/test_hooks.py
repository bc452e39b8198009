import asyncio
from contextlib import suppress
from contextvars import ContextVar

import psycopg
import pytest

from stepwell import ConfigError, Job, NewJob, Next, Snooze
from stepwell.agents import Agent
from stepwell.runtime.dispatch.finish_retrier import finish_apart
from stepwell.testing import ScriptedModel
from tests.agents.scripts import calling
from tests.support.waiting import until

tenant = ContextVar("tenant", default=None)


def carry_tenant(app):
    @app.around_enqueue
    def store(jobs):
        yield [job.options(meta={"tenant": tenant.get()}) for job in jobs]

    @app.around_run
    async def restore(job, call_next):
        token = tenant.set(job.meta.get("tenant"))
        try:
            return await call_next()
        finally:
            tenant.reset(token)


async def test_middleware_carries_a_value_along_every_way_of_enqueueing(app, sql):
    carry_tenant(app)
    agent = Agent(app, "shop", model=ScriptedModel(calling(("whose", {}))))
    agent.tool(name="whose")(lambda: tenant.get())

    @app.worker
    def leaf(job: Job) -> str:
        return tenant.get()

    @app.worker
    async def root(job: Job) -> Next:
        await job.enqueue_once(leaf.new())
        return Next(leaf.new(), then=leaf.new())

    async with app.running():
        tenant.set("acme")
        await root.enqueue()
        await asyncio.to_thread(app.enqueue_many_sync, [leaf.new()] * 2)
        assert (await (await agent.start("hi")).result(timeout=30)).output == "acme"
        await until(lambda: sql.states() == {"completed": 9})
    assert sql.column("select result from jobs where worker = 'leaf'") == ["acme"] * 5
    assert sql.column("select distinct meta ->> 'tenant' from jobs") == ["acme"]


async def test_the_first_middleware_is_outermost_and_may_change_the_outcome(app):
    order = []

    @app.around_run
    async def outer(job, call_next):
        order.append(f"outer {job.args}")
        try:
            return await call_next()
        except LookupError:
            return Snooze(0)

    @app.around_run
    async def inner(job, call_next):
        order.append("inner")
        return [await call_next()]

    @app.worker
    async def find(job: Job, n: int) -> int:
        return [n][len(order) - 4]

    async with app.running():
        info = await app.jobs.wait((await find.enqueue(7)).id, timeout=30)
    assert (info.result, info.attempt, info.errors) == ([7], 1, [])
    assert order == ["outer {'n': 7}", "inner"] * 2


async def test_middleware_that_raises_fails_only_that_attempt(app):
    @app.around_run
    async def broken(job, call_next):
        if job.attempt == 1:
            raise SystemExit(3)
        return await call_next()

    work = app.worker(name="work", backoff=lambda attempt, error: 0)(lambda job: "done")
    async with app.running():
        info = await app.jobs.wait((await work.enqueue()).id, timeout=30)
    assert (info.result, [error.type for error in info.errors]) == ("done", ["SystemExit"])


async def test_enqueue_middleware_can_refuse_but_cannot_hide_a_failure_or_drop_a_job(app, url, sql):
    @app.around_enqueue
    def meddle(jobs):
        if jobs[0].worker == "refused":
            raise PermissionError
        with suppress(psycopg.Error):
            yield [] if jobs[0].worker == "dropped" else None

    with pytest.raises(PermissionError):
        await app.enqueue(NewJob.named("refused"))
    with pytest.raises(ConfigError, match="a job for each"):
        await app.enqueue(NewJob.named("dropped"))
    with psycopg.connect(url) as conn:
        conn.read_only = True
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            app.enqueue_sync(NewJob.named("failed"), conn=conn)
        conn.rollback()
    assert sql.states() == {}
    with pytest.raises(ConfigError, match="generator"):
        app.around_enqueue(lambda jobs: jobs)
    with pytest.raises(ConfigError, match="async function"):
        app.around_run(lambda job, call_next: None)
    with pytest.raises(ConfigError, match="on_discard takes a function"):
        app.on_discard("mail")


async def test_a_discard_reaches_each_hook_and_the_metric_even_if_one_hook_raises(
    app, sql, metrics, caplog
):
    told = []

    @app.on_discard
    async def broken(info):
        raise SystemExit

    @app.on_discard
    def alert(info):
        told.append((info.args, info.state, info.errors[-1].type))

    @app.worker(max_attempts=2, backoff=lambda attempt, error: 0)
    async def convert(job: Job, n: int) -> int:
        return 1 // n

    await app.enqueue_many([convert.new(0), convert.new(1), convert.new(2)])
    sql(
        "update live_jobs set node = 1, token = 1, rescues = 4, started_at = now() "
        "where args ->> 'n' = '2'"
    )
    async with app.running():
        await until(lambda: sql.states() == {"discarded": 2, "completed": 1})

    assert sorted(told, key=str) == [
        ({"n": 0}, "discarded", "ZeroDivisionError"),
        ({"n": 2}, "discarded", "Rescued"),
    ]
    assert sum(point.value for point in metrics.points("stepwell.job.discarded")) == 2
    assert caplog.text.count("an on_discard hook failed") == 2


async def test_a_node_that_stops_during_a_rescue_still_tells_of_its_discards(app, sql, monkeypatch):
    async def answering_late(*args):
        async for answer in finish_apart(*args):
            await asyncio.sleep(0.5)
            yield answer

    monkeypatch.setattr("stepwell.runtime.maintenance.rescuer.finish_apart", answering_late)
    told = []
    app.on_discard(told.append)
    await app.enqueue(NewJob.named("fatal"))
    sql("update live_jobs set node = 1, token = 1, rescues = 4, started_at = now()")
    async with app.running():
        await until(lambda: sql.states() == {"discarded": 1})
    assert [info.worker for info in told] == ["fatal"]
