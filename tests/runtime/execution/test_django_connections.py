import asyncio

import pytest
from asgiref.sync import sync_to_async
from django.db import connection, connections

from stepwell import Job
from tests.support.transactions import configure_django


def backend() -> int:
    with connection.cursor() as cursor:
        cursor.execute("select pg_backend_pid()")
        return cursor.fetchone()[0]


def plain(job: Job) -> int:
    return backend()


async def awaited(job: Job) -> int:
    return await sync_to_async(backend)()


@pytest.mark.parametrize("function", [plain, awaited])
async def test_a_connection_that_the_server_ended_does_not_fail_later_jobs(app, url, sql, function):
    await sync_to_async(configure_django)(url)
    worker = app.worker(function, max_attempts=1)
    try:
        async with app.running():
            for _ in range(3):
                ended = await app.jobs.wait((await worker.enqueue()).id, 30)
                assert ended.state == "completed", ended.errors
                sql(
                    "select pg_terminate_backend(pid) from pg_stat_activity where pid = %s",
                    ended.result,
                )
    finally:
        await sync_to_async(connections.close_all)()


async def test_one_async_job_does_not_close_the_connection_under_another(app, url):
    await sync_to_async(configure_django)(url)
    began, other_ended = asyncio.Event(), asyncio.Event()
    other = app.worker(awaited)

    @app.worker(max_attempts=1)
    async def long(job: Job) -> int:
        first = await sync_to_async(backend)()
        began.set()
        await other_ended.wait()
        assert await sync_to_async(backend)() == first
        return first

    async with app.running():
        ref = await long.enqueue()
        await began.wait()
        await app.jobs.wait((await other.enqueue()).id, 30)
        other_ended.set()
        ended = await app.jobs.wait(ref.id, 30)
    assert ended.state == "completed", ended.errors
    # The last job to end has closed it, since CONN_MAX_AGE is 0.
    assert await sync_to_async(lambda: connection.connection)() is None
