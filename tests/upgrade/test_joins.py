"""A release kept no results for its `then=` jobs, and such a job is told so."""

import json

import pytest

from stepwell import App, Job
from tests.support.sql import Sql

pytestmark = pytest.mark.slow


async def test_a_waiting_then_job_is_not_given_an_empty_list(idle, databases):
    url = databases.copy(idle.url)
    app = App(url)

    @app.worker(name="part")
    async def part(job: Job):
        return 1

    @app.worker(name="merge")
    async def merge(job: Job):
        return len(await job.upstream())

    @app.worker(name="announce")
    async def announce(job: Job):
        return "done"

    with Sql(url, "stepwell") as sql:
        for then in ("merge", "announce"):
            jobs = [{"worker": worker, "args": "{}"} for worker in ("part", then)]
            outcome = {"kind": "completed", "next": jobs[:1], "then": jobs[1]}
            sql(
                "select finish(jsonb_build_object(enqueue('fork'), %s::jsonb), false)",
                json.dumps(outcome),
            )
        waiting = sql.column("select id from jobs where state = 'waiting' order by id")
    await app.migrate()
    async with app.running():
        merged, announced = [await app.jobs.wait(each, 30) for each in waiting]
    assert (merged.state, merged.attempt) == ("discarded", 1)
    assert "before stepwell was upgraded" in merged.errors[0].message
    assert announced.result == "done"
