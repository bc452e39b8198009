import asyncio
from collections import Counter
from datetime import timedelta

import pytest

from stepwell import Job, NewJob, Queue
from tests.support.waiting import until


async def test_each_queue_runs_up_to_its_own_limit(make_app, sql):
    app = make_app(queues={"mail": 2, "video": Queue(limit=3)})
    running, most, go = Counter(), Counter(), asyncio.Event()

    @app.worker
    async def hold(job: Job):
        running[job.queue] += 1
        most[job.queue] = max(most[job.queue], running[job.queue])
        await go.wait()
        running[job.queue] -= 1

    limits = {"mail": 2, "video": 3, "default": 10}
    await app.enqueue_many(hold.new().options(queue=queue) for queue in [*limits] * 15)
    async with app.running():
        await until(lambda: running == limits)
        assert sql.states() == {"executing": 15, "available": 30}
        go.set()
        await until(lambda: sql.states() == {"completed": 45})
    assert most == limits


async def test_a_node_can_be_narrowed_to_some_queues(app, sql):
    @app.worker(queue="mail")
    async def mail(job: Job): ...

    @app.worker
    async def rest(job: Job): ...

    left, taken = await app.enqueue_many([rest.new(), mail.new()])
    async with app.running(["mail"]):
        await app.jobs.wait(taken.id, 30)
    assert (await app.jobs.get(left.id)).state == "available"


async def test_jobs_run_by_priority_and_then_in_order(make_app, sql):
    app = make_app(queues={"default": 1})
    order = []

    @app.worker
    async def note(job: Job, priority: int, number: int):
        order.append((priority, number))

    given = [(priority, number) for number in range(2) for priority in (9, 0, 5, 3)]
    await app.enqueue_many(note.new(*each).options(priority=each[0]) for each in given)
    async with app.running():
        await until(lambda: len(order) == len(given))
    assert order == sorted(given)


async def test_a_job_starts_no_sooner_than_its_delay_or_its_time(app, sql):
    @app.worker
    async def later(job: Job): ...

    async with app.running():
        moment = sql.value("select now() + interval '0.3 s'")
        timings = {"delay": 0.3}, {"at": moment}, {"delay": timedelta(hours=1)}
        refs = await app.enqueue_many(later.new().options(**timing) for timing in timings)
        delayed, timed = [await app.jobs.wait(ref.id, 30) for ref in refs[:2]]
    assert delayed.started_at >= delayed.run_at == delayed.created_at + timedelta(seconds=0.3)
    assert timed.started_at >= timed.run_at == moment
    assert (await app.jobs.get(refs[2].id)).state == "scheduled"


async def test_a_job_that_an_old_node_does_not_know_waits_for_a_new_one(make_app):
    old, new = make_app(), make_app()

    @old.worker
    async def known(job: Job): ...

    @new.worker
    async def added(job: Job):
        return job.attempt

    async with old.running():
        unknown, later = await old.enqueue_many([NewJob.named("added"), known.new()])
        await old.jobs.wait(later.id, 30)
        info = await old.jobs.get(unknown.id)
        assert (info.state, info.attempt) == ("available", 0)
        async with new.running():
            assert (await new.jobs.wait(unknown.id, 30)).result == 1


@pytest.mark.usefixtures("no_sweep")
async def test_a_job_that_commits_after_thousands_of_newer_ones_ran_starts(make_app, sql):
    app = make_app(notify=False, poll=0.1, queues={"default": 200})

    @app.worker
    async def quick(job: Job): ...

    async with app.running():
        with sql.connect() as conn:
            late = app.enqueue_sync(quick.new(), conn=conn)
            await app.enqueue_many([quick.new()] * 2000)
            await until(lambda: sql.states() == {"completed": 2000})
        assert (await app.jobs.wait(late.id, 30)).state == "completed"
