"""A cancel or a steering message that comes at an unlucky moment."""

import pytest

from stepwell import Job, Snooze
from stepwell.agents import Agent
from stepwell.agents.steps.waiting import TRY_LATER
from stepwell.testing import ScriptedModel
from tests.agents.composition.test_children import Team, live_jobs
from tests.agents.scripts import calling
from tests.support.draining import drain

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("how", ["job", "interrupt"])
async def test_a_plain_child_that_is_locked_just_then_is_cancelled_too(app, sql, how):
    team = Team(app)

    @app.worker
    async def poll(job: Job) -> Snooze:
        return Snooze(3600)

    team.children = [poll.new()]
    await app.enqueue(team.lead.new("fan"))
    await drain(app)
    (job,) = await app.jobs.list(worker="lead.run")
    with sql.connect() as claiming:
        claiming.execute("select from live_jobs where worker = 'poll' for update")
        if how == "job":
            assert await app.jobs.cancel(job.id)
        else:
            conversation = team.lead.run(job.run_id).conversation_id
            await team.lead.send(conversation, "stop", if_busy="interrupt")
    await drain(app)

    assert [each.state for each in await app.jobs.list(worker="poll")] == ["cancelled"]
    assert await live_jobs(app) == []


async def test_steering_does_not_take_a_pause_for_the_database_for_a_sleep(app, sql):
    script = calling(("look", {}))
    model = ScriptedModel(lambda sent: sent[-2].text if sent[-1].text == "and?" else script(sent))
    agent = Agent(app, "a", model=model)

    @agent.tool
    async def look() -> str | Snooze:
        return TRY_LATER if is_down else "found"

    is_down = True
    run = await agent.start("go")
    await drain(app)
    sql("update live_jobs set run_at = now() + interval '1 min' where worker = 'a.tool.look'")
    await agent.send(run.conversation_id, "and?", if_busy="steer")
    sql("update runs set created_at = created_at - interval '1 min'")  # The grace has passed.
    await drain(app)

    is_down = False
    await drain(app, scheduled=120)
    assert (await run.result(0)).output == "found"
