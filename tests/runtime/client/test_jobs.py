import asyncio

import pytest

from stepwell import Batch, DatabaseUnavailable, InvalidInput, Job, NewJob, NotFound
from tests.support.waiting import until

JOB = NewJob.named("work", {"a": 1}, queue="mail", priority=2, tags=["t"], delay=3600)


def test_a_job_is_read_hurried_cancelled_and_revived(app):
    job_id = app.enqueue_sync(JOB).id
    info = app.jobs.get_sync(job_id)
    assert (info.worker, info.args, info.queue, info.priority) == ("work", {"a": 1}, "mail", 2)
    assert (info.state, info.attempt, info.tags, info.errors) == ("scheduled", 0, ["t"], [])

    assert app.jobs.retry_sync(job_id)
    assert app.jobs.get_sync(job_id).state == "available"
    assert app.jobs.cancel_sync(job_id)
    assert not app.jobs.cancel_sync(job_id)
    assert app.jobs.wait_sync(job_id, timeout=0).state == "cancelled"
    assert app.jobs.retry_sync(job_id)
    assert app.jobs.get_sync(job_id).state == "available"


async def test_every_call_names_a_job_that_does_not_exist(app):
    for call in (app.jobs.get, app.jobs.wait, app.jobs.cancel, app.jobs.retry):
        with pytest.raises(NotFound, match="no job 7"):
            await call(7)
        with pytest.raises(InvalidInput, match="a job's id"):
            await call("7")


async def test_a_discarded_job_gets_one_more_attempt_however_many_ask(app):
    @app.worker(max_attempts=1)
    async def failing(job: Job):
        raise ValueError

    ref = await failing.enqueue()
    async with app.running():
        await app.jobs.wait(ref.id, 30)
    await asyncio.gather(*[app.jobs.retry(ref.id) for _ in range(5)])
    async with app.running():
        info = await app.jobs.wait(ref.id, 30)
    assert (info.state, [error.attempt for error in info.errors]) == ("discarded", [1, 2])


async def test_cancelling_interrupts_a_running_job(app):
    events = []

    @app.worker
    async def hang(job: Job):
        try:
            events.append("started")
            await asyncio.Event().wait()
        finally:
            events.append("stopped")

    async with app.running():
        ref = await hang.enqueue()
        await until(lambda: events)
        assert await app.jobs.cancel(ref.id)
        await until(lambda: "stopped" in events)
    assert (await app.jobs.get(ref.id)).state == "cancelled"


async def test_a_wait_that_times_out_does_not_disturb_the_others(app):
    async with app:
        ref = await app.enqueue(JOB)
        waits = asyncio.gather(*[app.jobs.wait(ref.id, 30) for _ in range(100)])
        with pytest.raises(TimeoutError, match=r"job 1 has not ended after 0\.05 s"):
            await app.jobs.wait(ref.id, 0.05)
        await app.jobs.cancel(ref.id)
        assert {info.state for info in await waits} == {"cancelled"}


async def test_closing_the_app_ends_each_wait_with_a_traceback_of_its_own(app):
    async def frames_of_failure():
        with pytest.raises(DatabaseUnavailable, match="closed") as raised:
            await app.jobs.wait(ref.id)
        return len(raised.traceback)

    async with app:
        ref = await app.enqueue(JOB)
        waits = asyncio.gather(frames_of_failure(), frames_of_failure())
        await app.jobs.get(ref.id)
    first, second = await waits
    assert first == second


async def test_jobs_are_read_whatever_the_servers_date_style_and_time_zone(make_app, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c datestyle=SQL,DMY -c timezone=Asia/Kathmandu")
    app = make_app()
    ref = await app.enqueue(JOB)
    await app.jobs.cancel(ref.id)
    info = await app.jobs.wait(ref.id, 30)
    assert (info.run_at - info.created_at).total_seconds() == 3600
    assert info.created_at <= info.errors[0].at <= info.finished_at


async def test_a_blocking_wait_is_refused_on_the_loop_whose_node_would_have_to_end_it(app):
    flow = await app.workflows.enqueue(Batch([NewJob.named("unserved")]))
    async with app.running():
        for client, waited_for in (app.jobs, flow.job_ids[0]), (app.workflows, flow.id):
            with pytest.raises(InvalidInput, match=r"wait_sync would block .* use wait\(\)"):
                client.wait_sync(waited_for, timeout=1)
            with pytest.raises(TimeoutError):
                client.wait_sync(waited_for, timeout=0)
            with pytest.raises(TimeoutError):
                await asyncio.to_thread(client.wait_sync, waited_for, timeout=0.01)
