"""The moments around the commit of a transaction that can only record its job's outcome."""

import asyncio

import pytest

from stepwell import Job, Next, Snooze
from stepwell.agents import Agent, Context, RunFailed
from stepwell.runtime.execution.attempt import Attempt
from stepwell.testing import ScriptedModel
from tests.agents.scripts import calling
from tests.support.waiting import until

RESCUE = """
select finish(jsonb_object_agg(id, jsonb_build_object('token', token, 'kind', 'rescued')), true)
from live_jobs where worker = 'writes'
"""


@pytest.fixture
def app(make_app, configure, sql):
    configure("default_transaction_isolation", "repeatable read")
    sql("create table written (attempt integer)")
    return make_app(poll=10, notify=False, grace=0)


@pytest.fixture
def silenced(monkeypatch):
    """Holds back what the node would say after the commit, as if it had died just then."""
    held = []
    monkeypatch.setattr(Attempt, "_conclude", _unless_committing(Attempt._conclude, held))
    return held


def _unless_committing(conclude, held):
    def maybe(attempt, outcome):
        if attempt._committing:
            held.append(lambda: conclude(attempt, outcome))
        else:
            conclude(attempt, outcome)

    return maybe


@pytest.mark.parametrize("rival", ["cancel", "rescue"])
async def test_a_job_whose_writes_have_committed_completes(app, sql, schema, silenced, rival):
    @app.worker
    async def writes(job: Job) -> Next:
        await (await job.transaction()).execute(f"insert into {schema}.written values (1)")
        return Next(writes.new().options(delay=60), result="done")

    ref = await writes.enqueue()
    async with app.running():
        await until(lambda: silenced)
        if rival == "cancel":
            assert not await app.jobs.cancel(ref.id)
        else:
            sql(RESCUE)
        silenced.pop()()

    assert (await app.jobs.get(ref.id)).result == "done"
    assert sql.states() == {"completed": 1, "scheduled": 1}
    assert (sql("table written"), sql("table recorded_outcomes")) == ([(1,)], [])


@pytest.mark.parametrize("checkpoints", [0, 2])
async def test_a_claim_lost_after_the_snapshot_commits_nothing(app, sql, schema, checkpoints):
    ended = asyncio.Event()

    @app.worker
    async def writes(job: Job) -> None:
        asyncio.current_task().add_done_callback(lambda _: ended.set())
        await (await job.transaction()).execute(f"insert into {schema}.written values (1)")
        for each in range(checkpoints):
            await job.save_checkpoint(each)
        await app.queues.pause("default")
        sql(RESCUE)

    await writes.enqueue()
    async with app.running():
        await ended.wait()

    assert sql.states() == {"available": 1}
    assert (sql("table written"), sql("table recorded_outcomes")) == ([], [])


async def test_an_outcome_that_is_refused_too_late_never_runs_again(app, sql, schema):
    sql("alter table live_jobs add constraint no_sequel check (priority <> 9)")

    @app.worker
    async def writes(job: Job) -> Next:
        await (await job.transaction()).execute(f"insert into {schema}.written values (1)")
        return Next(writes.new().options(priority=9))

    ref = await writes.enqueue()
    async with app.running():
        job = await app.jobs.wait(ref.id, timeout=30)

    assert job.state == "discarded"
    assert "has committed, but its outcome was then refused" in job.errors[0].message
    assert sql("table written") == [(1,)]


@pytest.fixture
def agent(app):
    return Agent(app, "shop", model=ScriptedModel(calling(("pay", {}))))


async def test_a_cancelled_run_keeps_the_result_of_writes(agent, app, sql, schema, silenced):
    @agent.tool
    async def pay(ctx: Context) -> str:
        await (await ctx.transaction()).execute(f"insert into {schema}.written values (1)")
        return "paid"

    async with app.running():
        run = await agent.start("go")
        await until(lambda: silenced)
        assert await run.cancel()
        silenced.pop()()

    with pytest.raises(RunFailed):
        await run.result(timeout=0)
    assert (await agent.messages(run.conversation_id))[-1].text == "paid"
    assert sql("table written") == [(1,)]


async def test_a_run_cancelled_after_the_snapshot_gets_no_writes(agent, app, sql, schema):
    @agent.tool
    async def pay(ctx: Context) -> str:
        await (await ctx.transaction()).execute(f"insert into {schema}.written values (1)")
        # Only the run: a client cancels its jobs in a later commit.
        sql("select cancel_run(%s, 'stop', false)", ctx.run_id)
        return "paid"

    async with app.running():
        run = await agent.start("go")
        await until(lambda: sql("select from jobs where worker like '%tool%' and errors <> '[]'"))

    assert (await agent.messages(run.conversation_id))[-1].is_error
    assert sql("table written") == []


@pytest.mark.parametrize("calls", [1, 2, 40])
async def test_nor_does_one_whose_stop_had_to_wait_for_another_steps_lock(app, sql, schema, calls):
    script = calling(("pay", {}), *[("stay", {})] * (calls - 1))
    agent = Agent(app, "shop", model=ScriptedModel(script))
    written, stopped = asyncio.Event(), asyncio.Event()
    agent.tool(name="stay")(lambda: Snooze(60))

    @agent.tool
    async def pay(ctx: Context) -> str:
        await (await ctx.transaction()).execute(f"insert into {schema}.written values (1)")
        written.set()
        await stopped.wait()
        return "paid"

    def waits_for(conn):
        blocked = "select from pg_stat_activity where %s = any(pg_blocking_pids(pid))"
        return until(lambda: sql(blocked, conn.info.backend_pid))

    async with app.running():
        run = await agent.start("go")
        await written.wait()
        with sql.connect() as sibling, sql.connect() as stopper:
            stopper.execute("set transaction isolation level read committed")
            sibling.execute("select from runs for key share")
            stopper.execute("select lock_family(%s)", [run.conversation_id])
            stopper.execute("update runs set steered = true")  # As an interrupt does first.
            stop = "select cancel_run(%s, 'stop', false)"
            stopping = asyncio.create_task(asyncio.to_thread(stopper.execute, stop, [run.id]))
            await waits_for(sibling)
            sibling.commit()
            await stopping
            stopped.set()
            await waits_for(stopper)
        await until(lambda: sql("select from finished_jobs where worker = 'shop.tool.pay'"))

    assert (await agent.messages(run.conversation_id))[2].is_error
    assert sql("table written") == []
