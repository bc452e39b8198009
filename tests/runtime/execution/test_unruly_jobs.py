"""Whatever a worker or a hook does, its attempt gets an outcome and the node goes on."""

import asyncio
import threading
from contextlib import suppress

import pytest

from stepwell import Job, Snooze
from tests.support.waiting import until


@pytest.fixture
def app(make_app):
    """One slot, so that the next job shows it to be free again."""
    app = make_app(poll=0.1, notify=False, grace=0, queues={"default": 1})

    @app.worker
    async def harmless(job: Job):
        pass

    return app


async def run(app, worker):
    job = await app.jobs.wait((await worker.enqueue()).id, timeout=30)
    await goes_on(app)
    return job


async def goes_on(app):
    ref = await app._core.registry["harmless"].enqueue()
    assert (await app.jobs.wait(ref.id, timeout=30)).state == "completed"


class Unprintable(Exception):
    def __str__(self):
        return self.missing

    def __getattr__(self, name):
        raise KeyError(name)


ERRORS = [SystemExit, KeyboardInterrupt, asyncio.CancelledError, GeneratorExit, Unprintable]


@pytest.mark.parametrize("error", ERRORS)
async def test_any_exception_fails_only_its_job(app, error):
    @app.worker(max_attempts=1)
    async def in_task(job: Job):
        await asyncio.sleep(0)
        raise error

    @app.worker(max_attempts=1)
    def in_thread(job: Job):
        raise error

    async with app.running():
        for worker in (in_task, in_thread):
            job = await run(app, worker)
            assert (job.state, job.errors[0].type) == ("discarded", error.__name__)


@pytest.mark.parametrize("error", [ValueError, SystemExit, asyncio.CancelledError])
async def test_a_hook_that_raises_harms_no_job(app, sql, error):
    def hook(*arguments):
        raise error

    sql("create function accept(jsonb) returns jsonb language sql return null::jsonb")

    @app.worker(backoff=hook)
    async def fails(job: Job):
        raise ValueError

    @app.worker
    async def attaches(job: Job):
        job.attach("accept", {}, on_commit=hook)

    async with app.running():
        assert (await run(app, attaches)).state == "completed"
        ref = await fails.enqueue()
        await until(lambda: sql("select from jobs where id = %s and errors <> '[]'", ref.id))
        await goes_on(app)


@pytest.mark.parametrize("kind", ["async", "plain"])
async def test_a_worker_that_ignores_its_timeout_is_seen_to_hold_its_slot(
    app, sql, metrics, caplog, kind
):
    relent = threading.Event()

    async def in_task(job: Job):
        while not relent.is_set():
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.02)

    def in_thread(job: Job):
        relent.wait(60)

    def stuck():
        return sum(point.value for point in metrics.points("stepwell.job.stuck"))

    worker = app.worker(timeout=0.2, max_attempts=1)(in_task if kind == "async" else in_thread)
    async with app.running():
        try:
            job = await app.jobs.wait((await worker.enqueue()).id, timeout=30)
            await app._core.registry["harmless"].enqueue()
            await until(lambda: stuck() == 1)
            assert f"job {job.id} ({worker.name}) was told to stop" in caplog.text
            assert sql.states() == {"discarded": 1, "available": 1}
        finally:
            relent.set()
        await until(lambda: sql.states() == {"discarded": 1, "completed": 1})

    assert job.errors[0].type == "TimeoutError"
    assert stuck() == 0


@pytest.mark.parametrize(
    "ending", [lambda: 1 / 0, lambda: Snooze(0), lambda: "done"], ids=["fail", "snooze", "succeed"]
)
async def test_a_cancel_reaches_a_busy_node_without_notifications(app, sql, ending):
    started = []

    @app.worker
    async def resists(job: Job):
        started.append(job.attempt)
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        return ending()

    async with app.running():
        ref = await resists.enqueue()
        await until(lambda: started)
        await app.jobs.cancel(ref.id)
        await goes_on(app)

        assert (await app.jobs.get(ref.id)).state == "cancelled"
        assert started == [1]


async def test_workers_that_exhaust_every_pool_hold_up_no_service(make_app, sql):
    app = make_app(lease=300, poll=0.1, grace=0, pool=1, transaction_pool=1, queues={"default": 99})
    blocked = []

    @app.worker
    async def harmless(job: Job):
        pass

    twin = harmless.new().options(unique="twin")

    @app.worker
    async def greedy(job: Job, way: int):
        blocked.append(job.id)
        await [job.transaction, lambda: job.enqueue_once(twin), lambda: app.enqueue(twin)][way]()
        await asyncio.Event().wait()

    with sql.connect() as blocker:
        app.enqueue_sync(twin, conn=blocker)
        async with app.running():
            await app.enqueue_many([greedy.new(way=way) for way in range(3)] * 20)
            await until(lambda: len(blocked) == 60)
            # Only the rescuer can bring this one back.
            with sql.connect() as conn:
                ref = app.enqueue_sync(harmless.new(), conn=conn)
                conn.execute("update live_jobs set node = 1, token = 1 where id = %s", [ref.id])
            await until(lambda: sql.states().get("completed"))
            blocker.rollback()
