import pytest

from stepwell import Job, NewJob, Next, Unique
from tests.support.waiting import until

FETCH = NewJob.named("fetch", unique=Unique("page", states=["available", "cancelled"]))


@pytest.fixture
def fork(app):
    @app.worker
    async def fork(job: Job) -> Next:
        return Next(FETCH, FETCH, then=NewJob.named("merge"))

    return fork


async def forked(app, sql, fork, times):
    await app.enqueue_many([fork.new()] * times)
    async with app.running():
        await until(lambda: sql.states().get("completed") == times)


def merges(sql):
    return sql.column("select state from jobs where worker = 'merge'")


async def test_then_waits_for_the_job_that_holds_a_successors_key(app, sql, fork):
    holder = await app.enqueue(FETCH)
    await forked(app, sql, fork, 2)
    assert merges(sql) == ["waiting"] * 2

    revived = sql.value("select max(id) from jobs where worker = 'merge'")
    await app.jobs.cancel(revived)
    await app.jobs.retry(revived)
    assert merges(sql) == ["waiting"] * 2

    await app.jobs.cancel(holder.id)
    assert merges(sql) == ["available"] * 2


async def test_then_does_not_wait_for_a_holder_that_has_ended(app, sql, fork):
    await app.jobs.cancel((await app.enqueue(FETCH)).id)
    await forked(app, sql, fork, 1)
    assert merges(sql) == ["available"]
