"""In a sandbox, a job by name gets its worker's options as it would with a node."""

import psycopg
import pytest

from stepwell import NewJob


def from_sql(stepwell, worker):
    with psycopg.connect(stepwell.url) as conn:
        conn.execute(f"select {stepwell.schema}.enqueue(%s)", [worker])


async def test_a_job_from_sql_is_drained_with_its_workers_options(stepwell, app):
    @app.worker(queue="mail", max_attempts=1)
    async def fail(job):
        raise ValueError

    from_sql(stepwell, "fail")
    await stepwell.drain(scheduled=True, raise_errors=False)
    [job] = await app.jobs.list()
    assert (job.queue, job.state, job.attempt) == ("mail", "discarded", 1)


async def test_a_named_job_is_asserted_on_and_performed_in_its_workers_queue(stepwell, app):
    @app.worker(queue="mail", max_attempts=30, encrypted=True)
    async def where(job):
        return job.queue

    await app.enqueue(NewJob.named("where"))
    await stepwell.assert_enqueued(where, queue="mail")
    assert await stepwell.perform(NewJob.named("where"), attempt=25) == "mail"
    with pytest.raises(psycopg.Error, match='"where" is encrypted'):
        from_sql(stepwell, "where")
