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
