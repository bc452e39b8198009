"""A deploy may add or remove the end step."""

import pytest

from stepwell.agents.maintenance import removed_end_step
from tests.agents.end_step.shop import endings, plain, recording
from tests.support.waiting import until

pytestmark = pytest.mark.slow

PUBLISHED = "select from workers where name = 'shop.on_end'"


async def test_a_node_that_lacks_the_step_leaves_it_to_one_that_has_it(make_app, sql):
    new = recording(make_app(), step={"queue": "records"})
    old = plain(make_app(), deploy_grace=0)
    check = removed_end_step.RemovedEndStep(old._database, old._definition).check
    async with new.app.running(["records"]), old.app.running():
        await check()
        await check()
        run = await old.start("hi")
        assert await endings(sql) == [("shop", run.id, "completed", None)]


async def test_its_jobs_outlast_a_gap_that_is_shorter_than_the_grace(app, make_app, sql, drain):
    run = await recording(app, step={"queue": "records"}).start("hi")
    await drain("agents")
    old = plain(make_app(), deploy_grace=3600)
    check = removed_end_step.RemovedEndStep(old._database, old._definition).check
    for _ in range(3):
        await check()
    await drain()
    assert await endings(sql) == [("shop", run.id, "completed", None)]


async def test_once_it_is_removed_its_jobs_are_cancelled_and_no_more_come(
    app, make_app, sql, drain, monkeypatch
):
    monkeypatch.setattr(removed_end_step, "BATCH", 2)
    old = recording(app, step={"queue": "records"})
    for _ in range(5):
        await old.start("hi")
    await drain("agents")

    new = plain(make_app(), deploy_grace=0.1)
    async with new.app.running():
        await until(lambda: not sql(PUBLISHED))
        await (await new.start("hi")).result(30)
    jobs = await app.jobs.list(worker="shop.on_end")
    assert [(job.state, job.errors[-1].message) for job in jobs] == 5 * [
        ("cancelled", "shop.on_end no longer exists")
    ]

    run = await old.start("hi")
    await drain()
    assert await endings(sql) == [("shop", run.id, "completed", None)]
