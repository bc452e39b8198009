import hashlib

import pytest

from stepwell import Job, NewJob
from stepwell.queue.encryption.keyring import new_key
from tests.support.waiting import until

AT_ONCE = {"backoff": lambda attempt, error: 0}


async def enqueued_by(app, sql, worker):
    await worker.enqueue()
    async with app.running():
        await until(lambda: sql.states().get("completed"))
    return sql("select worker, args from jobs where parent_id is not null order by id")


@pytest.mark.parametrize("encrypted", [False, True])
async def test_a_loop_that_resumes_from_its_checkpoint_loses_no_job(make_app, sql, encrypted):
    app = make_app(encryption_keys=[new_key()])

    @app.worker(encrypted=encrypted, **AT_ONCE)
    async def export(job: Job) -> None:
        await job.enqueue_once(NewJob.named("tomorrow"))
        for page in range(job.checkpoint or 0, 4):
            await job.enqueue_once(NewJob.named("upload", {"page": page}))
            if page == job.attempt:
                raise ConnectionError
            await job.save_checkpoint(page + 1)

    uploads = [("upload", {"page": page}) for page in range(4)]
    assert await enqueued_by(app, sql, export) == [("tomorrow", {}), *uploads]
    unkeyed = hashlib.sha256(b"upload\ncheckpoint 1").hexdigest()[:24]
    stored = sql.value("select enqueued_once::text from finished_jobs")
    assert (unkeyed in stored) is not encrypted


async def test_arguments_that_differ_in_each_attempt_fork_nothing(app, sql):
    @app.worker(**AT_ONCE)
    async def report(job: Job) -> None:
        await job.enqueue_once(NewJob.named("tomorrow", {"asked_in": job.attempt}))
        if job.attempt < 3:
            raise ConnectionError

    assert await enqueued_by(app, sql, report) == [("tomorrow", {"asked_in": 1})]


async def test_a_call_that_only_a_later_attempt_reaches_is_not_taken_for_another(app, sql):
    @app.worker(**AT_ONCE)
    async def report(job: Job) -> None:
        if job.attempt > 1:
            await job.enqueue_once(NewJob.named("apologise"))
        await job.enqueue_once(NewJob.named("tomorrow"))
        if job.attempt == 1:
            raise ConnectionError

    assert await enqueued_by(app, sql, report) == [("tomorrow", {}), ("apologise", {})]
