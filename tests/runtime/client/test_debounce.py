"""A debounced job is new work, and never in the way of the one that is running."""

import pytest

from stepwell import InvalidInput, Job, NewJob, Unique
from tests.support.waiting import until

DEBOUNCE = Unique("key", on_conflict="debounce")


async def test_nothing_of_the_failed_work_stays_with_the_new_arguments(app, sql):
    @app.worker(unique=DEBOUNCE, max_attempts=2, backoff=lambda attempt, error: 3600)
    async def send(job: Job, n: int) -> None:
        await job.enqueue_once(NewJob.named("mail", {"n": n, "meta": job.meta, "tags": job.tags}))
        raise ConnectionError

    async with app.running():
        for n in (1, 2):
            await app.enqueue(send.new(n).options(meta={"for": n}, tags=[f"t{n}"]))
            await until(lambda n=n: sql.states() == {"retryable": 1, "available": n})
    assert sql.column("select args from jobs where worker = 'mail' order by id") == [
        {"n": n, "meta": {"for": n}, "tags": [f"t{n}"]} for n in (1, 2)
    ]


async def test_a_job_that_was_rescued_twice_waits_for_its_new_delay(app, sql):
    @app.worker
    async def send(job: Job) -> None: ...

    debounced = await app.enqueue(send.new().options(unique=DEBOUNCE))
    suspect = await send.enqueue()
    sql("update live_jobs set rescues = 2")
    await app.enqueue(send.new().options(unique=DEBOUNCE, delay=3600))

    async with app.running():
        assert (await app.jobs.wait(suspect.id, 30)).state == "completed"
        await app.jobs.wait((await send.enqueue()).id, 30)
    assert sql.states() == {"completed": 2, "scheduled": 1}
    assert sql("select id, rescues from live_jobs") == [(debounced.id, 0)]


async def test_within_one_batch_the_last_jobs_tags_and_meta_count(app, sql):
    first = NewJob.named("send", unique=DEBOUNCE, tags=["old"], meta={"for": 1})
    await app.enqueue_many([first, NewJob.named("send", unique=DEBOUNCE, meta={"for": 2})])
    assert sql("select tags, meta from jobs") == [([], {"for": 2})]


async def test_a_job_that_debounces_its_own_key_can_still_report_progress(app, sql):
    @app.worker(unique=DEBOUNCE, max_attempts=1)
    async def again(job: Job) -> None:
        await app.enqueue(again.new().options(delay=3600), conn=await job.transaction())
        await job.set_progress(1)

    async with app.running():
        assert (await app.jobs.wait((await again.enqueue()).id, timeout=20)).state == "completed"
    assert sql.states() == {"completed": 1, "scheduled": 1}


def test_a_set_is_stored_in_one_order_and_no_states_is_refused(app):
    @app.worker
    async def sync(job: Job, names: set[str]) -> None: ...

    assert sync.new(set("hgfedcba")).args == {"names": list("abcdefgh")}
    with pytest.raises(InvalidInput, match="empty"):
        Unique(states=[])
