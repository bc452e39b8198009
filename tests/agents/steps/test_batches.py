"""The calls of one reply, run in batches since some of their tools are sequential."""

import asyncio

import pytest

from stepwell.agents import Agent, Budget, RunFailed, batches_of
from stepwell.testing import ScriptedModel
from tests.agents.scripts import assert_each_call_has_one_result, calling, echo, open_approvals
from tests.support.draining import drain
from tests.support.waiting import until


def test_a_call_that_runs_alone_parts_those_around_it():
    assert batches_of(range(6), {0, 3}) == [[0], [1, 2], [3], [4, 5]]


def define(app, model, ran):
    agent = Agent(app, "shop", model=model)

    @agent.tool
    async def look(n: int) -> str:
        ran.append(n)
        return f"look {n}"

    @agent.tool(sequential=True)
    async def pay(n: int) -> str:
        ran.append(n)
        return f"pay {n}"

    return agent


@pytest.fixture
def between_batches(app):
    """Jobs between batches go to a queue of their own."""
    app.worker(name="idle", queue="held")(lambda job: None)

    @app.around_enqueue
    def hold(jobs):
        yield [j.options(queue="held") if j.worker == "shop.next_calls" else j for j in jobs]


async def test_large_batches_run_in_order(app, served):
    ran = []
    calls = [("pay" if n in (40, 41) else "look", {"n": n}) for n in range(80)]
    agent = define(app, served(calling(*calls)), ran)
    async with app.running():
        result = await (await agent.start("Go")).result(timeout=30)
    assert result.output == " | ".join(f"{name} {given['n']}" for name, given in calls)
    assert [*sorted(ran[:40]), *ran[40:42], *sorted(ran[42:])] == list(range(80))


THREE = calling(("look", {"n": 0}), ("pay", {"n": 1}), ("look", {"n": 2}))


@pytest.mark.usefixtures("between_batches")
async def test_the_calls_go_on_if_the_job_between_them_is_cancelled(app, sql):
    agent = define(app, ScriptedModel(THREE), ran := [])
    run = await agent.start("Go")
    for _ in range(3):
        await drain(app, queues=["agents"])
        await app.jobs.cancel(sql.value("select id from live_jobs where queue = 'held'"))
    await drain(app)
    assert (await run.result(timeout=30)).output == "look 0 | pay 1 | look 2"
    assert ran == [0, 1, 2]


async def test_the_calls_go_on_if_the_job_between_them_fails(app):
    @app.around_run
    async def sabotage(job, call_next):
        if job.worker == "shop.next_calls":
            raise ValueError("a broken hook")
        return await call_next()

    agent = define(app, ScriptedModel(THREE), ran := [])
    run = await agent.start("Go")
    await drain(app, scheduled=True, raise_errors=False)
    assert (await run.result(timeout=30)).output == "look 0 | pay 1 | look 2"
    assert ran == [0, 1, 2]


async def test_the_run_ends_if_a_hook_refuses_a_later_call(app):
    @app.around_enqueue
    def refuse(jobs):
        if any(job.worker == "shop.tool.pay" for job in jobs):
            raise ValueError("no payments today")
        yield jobs

    agent = define(app, ScriptedModel(THREE), [])
    run = await agent.start("Go")
    await drain(app, scheduled=True, raise_errors=False)
    assert (await run.info()).state == "cancelled"
    assert_each_call_has_one_result(await agent.messages(run.conversation_id))


@pytest.mark.usefixtures("between_batches")
async def test_a_cancel_between_batches_gives_each_call_one_result(app):
    agent = define(app, ScriptedModel(THREE), ran := [])
    run = await agent.start("Go")
    await drain(app, queues=["agents"])
    await run.cancel("enough")
    await drain(app, queues=["agents", "held"], raise_errors=False)
    messages = await agent.messages(run.conversation_id)
    assert_each_call_has_one_result(messages)
    assert ([each.is_error for each in messages[2:]], ran) == ([False, True, True], [0])


@pytest.mark.usefixtures("between_batches")
async def test_time_that_runs_out_between_batches_starts_no_later_call(app):
    agent = define(app, ScriptedModel(THREE), ran := [])
    async with app.running(["agents"]):
        run = await agent.start("Go", budget=Budget(time=0.5))
        with pytest.raises(TimeoutError):
            await run.result(timeout=0.7)
    await drain(app, queues=["agents", "held"], raise_errors=False)
    with pytest.raises(RunFailed, match="budget"):
        await run.result(timeout=30)
    assert_each_call_has_one_result(await agent.messages(run.conversation_id))
    assert set(ran) <= {0}


@pytest.mark.parametrize("others", [0, 40])
async def test_a_cancel_keeps_an_edit_and_a_sub_agents_work_with_their_own_calls(app, others):
    calls = [
        ("look", {"n": 0}),
        ("pay", {"n": 1}),
        ("hang", {"n": 2}),
        ("helper", {"request": "Go"}),
    ]
    calls += [("hang", {"n": 0})] * others + [("pay", {"n": 4})]
    agent = define(app, ScriptedModel(calling(*calls)), ran := [])
    helper = Agent(app, "helper", model=ScriptedModel(calling(("dig", {}))))
    agent.delegate_to(helper, name="helper", description="Helps.")

    @helper.tool
    async def dig() -> None:
        ran.append("dig")
        await asyncio.Event().wait()

    @agent.tool(approval=lambda n: n == 2)
    async def hang(n: int) -> None:
        ran.append(n)
        await asyncio.Event().wait()

    async with app.running():
        run = await agent.start("Go")
        [approval] = await open_approvals(agent, 1)
        await agent.approve(approval.id, arguments={"n": 77})
        await until(lambda: 77 in ran and "dig" in ran)
        await run.cancel("enough")
        messages = await agent.messages(run.conversation_id)

    assert_each_call_has_one_result(messages)
    results = [each.text for each in messages[2:]]
    assert [at for at, text in enumerate(results) if "dig" in text] == [3]
    assert [at for at, each in enumerate(messages[2:]) if "77" in repr(each.marks)] == [2]
    assert 4 not in ran


async def test_a_steering_message_waits_for_every_batch(app):
    def script(messages):
        return THREE(messages) if len(messages) == 1 else echo(messages)

    agent = define(app, ScriptedModel(script), ran := [])
    arrived = asyncio.Event()

    @app.around_run
    async def hold(job, call):
        if job.worker == "shop.tool.look":
            ran.append("held")
            await arrived.wait()
        return await call()

    async with app.running():
        run = await agent.start("Go")
        await until(lambda: ran)
        await agent.send(run.conversation_id, "And this", if_busy="steer")
        arrived.set()
        assert (await run.result(timeout=30)).output == "You said: And this"
    assert [each for each in ran if each != "held"] == [0, 1, 2]
