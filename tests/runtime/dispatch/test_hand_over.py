"""With outcomes ready, the next exchange is sent before the jobs of the last one start."""

import asyncio

import pytest

from stepwell import DatabaseUnavailable, Job
from stepwell.queue.lifecycle.exchange import ExchangeResult
from stepwell.runtime.connections.pool import DedicatedConnection
from stepwell.runtime.dispatch import dispatcher
from stepwell.runtime.dispatch.claim_reconciler import ClaimReconciler
from tests.support.waiting import until


class Scene:
    """The first job ends while the reply that brings the second claim is on its way."""

    def __init__(self, app, monkeypatch):
        self.app = app
        self.started = []
        self.sent = []
        """The jobs of each exchange's outcomes."""
        self.on_reply = lambda: None
        self.fails = False
        self._may_end = asyncio.Event()
        run, build = DedicatedConnection.run, dispatcher.exchange

        @app.worker
        async def work(job: Job):
            self.started.append(job.id)
            await self._may_end.wait()

        def record(**request):
            self.sent.append([each.job_id for each in request["outcomes"]])
            return build(**request)

        async def delay(connection, statement, *rest):
            if self.fails and "outcomes" in statement.params:
                self.fails = False
                await until(lambda: len(self.started) == 2)
                raise DatabaseUnavailable("the connection was lost")
            reply = await run(connection, statement, *rest)
            if isinstance(reply, ExchangeResult) and reply.claims and len(self.started) == 1:
                self._may_end.set()
                await until(lambda: self.node._registration.executor.ready)
                self.on_reply()
            return reply

        self.work = work
        # Or the node might learn of a rescue before it claims the job again.
        monkeypatch.setattr(ClaimReconciler, "stop_lost", lambda _: asyncio.sleep(0, 3600))
        monkeypatch.setattr(dispatcher, "exchange", record)
        monkeypatch.setattr(DedicatedConnection, "run", delay)

    async def begin(self, node):
        self.node = node
        first = await self.work.enqueue()
        await until(lambda: self.started)
        return first.id


@pytest.fixture
def scene(make_app, monkeypatch):
    return Scene(make_app(poll=10), monkeypatch)


async def test_a_drain_that_waits_for_the_reply_gives_its_jobs_back(scene, sql):
    drained = asyncio.get_running_loop().create_future()

    async def drain():
        await scene.node._registration.drain()
        drained.set_result(sql.states())

    tasks = []
    scene.on_reply = lambda: tasks.append(asyncio.create_task(drain()))
    async with scene.app.running() as node:
        first = await scene.begin(node)
        await scene.work.enqueue()
        assert await drained == {"completed": 1, "available": 1}
    assert scene.started == [first]


async def test_no_group_has_two_outcomes_of_a_job_that_the_node_has_claimed_again(scene, sql):
    scene.on_reply = lambda: setattr(scene, "fails", True)
    async with scene.app.running() as node:
        job = await scene.begin(node)
        sql("""
            select finish(jsonb_build_object(
                id, jsonb_build_object('token', token, 'kind', 'rescued')
            ), true, null)
            from live_jobs
        """)
        await until(lambda: sql.states() == {"completed": 1})
    assert scene.started == [job, job]
    assert [job, job] not in scene.sent
