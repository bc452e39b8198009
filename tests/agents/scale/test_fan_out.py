"""Rows read grow linearly with calls, children, approvals and runs."""

import asyncio
import itertools

import pytest

from stepwell import Next
from stepwell.agents import Agent, Budget, Context, Conversations, Finish, RunFailed
from stepwell.testing import ScriptedModel
from tests.agents.scale.costs import QUEUE_TABLES, TABLES, assert_linear, rows_read
from tests.agents.scripts import assert_each_call_has_one_result, calling, echo, open_approvals
from tests.support.waiting import until

TASK = ("child", {"request": "x"})


def family(app, n, **tool):
    """A parent with n children, each of which calls `pay` if that is given options."""
    parent = Agent(app, "parent", model=ScriptedModel(calling(*[TASK] * n)))
    child = Agent(app, "child", model=ScriptedModel(calling(("pay", {})) if tool else echo))
    parent.delegate_to(child)

    @child.tool(**tool)
    async def pay() -> str:
        return "paid"

    return parent


async def drained(sql):
    await until(lambda: not sql("select from live_jobs limit 1"), timeout=60)


@pytest.mark.slow
@pytest.mark.parametrize("budget", [None, Budget(turns=10_000)])
async def test_sub_agents_that_answer(make_app, sql, budget):
    async def work(n):
        parent = family(make_app(), n)
        async with parent.app.running():
            result = await (await parent.start("go", budget=budget)).result(60)
        assert result.output.count("You said: x") == n

    await assert_linear(sql, work)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["answer", "budget", "steer", "cancel", "delete"])
async def test_children_of_a_step(make_app, sql, other_leader, ending):
    """A leader would rebuild bloated indexes every few seconds, which reads whole tables."""
    waits = ending not in ("answer", "budget")

    async def work(n):
        lead = Agent(app := make_app(), "lead", model=ScriptedModel(echo))
        child = Agent(app, "child", model=ScriptedModel(calling(("pay", {})) if waits else echo))

        asked = set()  # Polling a table for this would add to its count.

        @child.tool(approval=lambda ctx: asked.add(ctx.run_id) or True)
        async def pay() -> str:
            return "paid"

        @lead.step(on="message")
        async def plan(ctx: Context) -> Next | Finish:
            if (await ctx.messages())[-1].text == "stop":
                return Finish(0)
            return Next(*[child.new("x")] * n, then=merge.new())

        @lead.step
        async def merge(ctx: Context) -> Finish:
            return Finish([each.result for each in await ctx.upstream()].count("You said: x"))

        async with app.running():
            run = await lead.start("go", budget=Budget(turns=n) if ending == "budget" else None)
            if waits:
                await until(lambda: len(asked) >= n, timeout=120)
            match ending:
                case "steer":
                    await lead.send(run.conversation_id, "stop", if_busy="steer")
                    assert (await run.result(120)).output == 0
                case "cancel":
                    await run.cancel()
                case "delete":
                    await Conversations(app).delete(run.conversation_id)
                case _:
                    assert (await run.result(120)).output == n
            await drained(sql)

    await assert_linear(sql, work, 50, 500, TABLES + QUEUE_TABLES)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["approve", "steer", "cancel", "delete", "cancel jobs"])
async def test_sub_agents_that_wait_for_approvals(make_app, sql, ending):
    async def work(n):
        parent = family(app := make_app(), n, approval=True)
        async with app.running():
            run = await parent.start("go")
            await until(lambda: sql.value("select count(*) from waits") == 2 * n, timeout=60)
            match ending:
                case "approve":
                    for approval in await parent.approvals(limit=n):
                        assert await parent.approve(approval.id) == "applied"
                case "steer":
                    await (await parent.send(run.conversation_id, "stop")).cancel()
                case "cancel":
                    await run.cancel()
                case "delete":
                    await Conversations(app).delete(run.conversation_id)
                case "cancel jobs":
                    for job in sql.column("select id from live_jobs where worker like '%%.child'"):
                        await app.jobs.cancel(job)
            await drained(sql)
            assert await parent.approvals() == []

    await assert_linear(sql, work, 20, 100)


@pytest.mark.slow
async def test_calls_on_two_nodes_with_a_reader_and_the_first_call_last(make_app, sql):
    async def work(n):
        ended, rest_ended = itertools.count(1), asyncio.Event()

        async def look(at: int) -> int:
            if at == 0:
                await rest_ended.wait()
            elif next(ended) == n - 1:
                rest_ended.set()
            return at

        script = calling(*[("look", {"at": at}) for at in range(n)])
        apps = [make_app(queues={"agents": 4}) for _ in "12"]
        one, two = (Agent(app, "wide", model=ScriptedModel(script)) for app in apps)
        one.tool(look), two.tool(look)
        async with one.app.running(), two.app.running():
            run = await one.start("go")
            *_, last = [event async for event in run.events()]
        assert last.output == " | ".join(map(str, range(n)))

    await assert_linear(sql, work, 60, 400)


@pytest.mark.slow
async def test_approvals_of_one_reply_with_a_reader(make_app, sql):
    async def work(n):
        agent = Agent(make_app(), "shop", model=ScriptedModel(calling(*[("pay", {})] * n)))
        agent.tool(name="pay", approval=True)(lambda: "paid")
        async with agent.app.running():
            run = await agent.start("go")
            async for event in run.events():
                if event.type == "approval_requested":
                    await agent.approve(event.approval.id)
        assert event.output.count("paid") == n

    await assert_linear(sql, work)


@pytest.mark.slow
@pytest.mark.parametrize("if_busy", ["queue", "steer"])
async def test_many_queued_runs(make_app, sql, if_busy):
    async def work(n):
        agent = Agent(make_app(), "chat", model=ScriptedModel(echo))
        async with agent.app:
            run = await agent.start("hello")
            for at in range(n):
                run = await agent.send(run.conversation_id, f"m{at}", if_busy=if_busy)
        async with agent.app.running():
            assert (await run.result(60)).output == f"You said: m{n - 1}"

    await assert_linear(sql, work, 20, 100)


@pytest.mark.slow
async def test_a_wide_reply_is_cancelled_whole(app, sql):
    agent = Agent(app, "wide", model=ScriptedModel(calling(("quick", {}), *[("pay", {})] * 33)))
    agent.tool(name="quick")(lambda: "done")
    agent.tool(name="pay", approval=True)(lambda: "paid")
    async with app.running():
        run = await agent.start("go")
        await open_approvals(agent, 33)
        await until(lambda: sql.value("select calls_left from runs") == 33)
        # No commit of a call has the others' ids to rewrite.
        assert sql.value("select awaiting from runs") == []
        await run.cancel()
        with pytest.raises(RunFailed):
            await run.result(30)
        await drained(sql)
        assert await agent.approvals() == []
        assert_each_call_has_one_result(await agent.messages(run.conversation_id))
    assert sql("select from awaited_calls") == []


async def test_a_wide_reply_starts_one_turn_however_its_calls_end(app, sql):
    calls = [("look", {"at": at}) for at in range(36)]
    agent = Agent(app, "wide", model=ScriptedModel(calling(*calls)))

    @agent.tool(max_attempts=1)
    async def look(ctx: Context, at: int) -> int:
        if at % 9 == 1:
            conn = await ctx.transaction()
            await conn.execute("set transaction isolation level repeatable read")
        return at // (at % 9)

    async with app.running():
        result = await (await agent.start("go")).result(30)
    assert (result.turns, result.output.count("Error: the")) == (2, 4)
    assert sql("select from awaited_calls") == []


@pytest.mark.slow
@pytest.mark.parametrize("how", ["steer", "interrupt"])
async def test_decisions_cancels_and_a_message_race_in_a_wide_family(make_app, sql, how):
    one, two = (family(make_app(), 60, approval=True) for _ in "12")
    async with one.app.running(), two.app.running():
        run = await one.start("go", conversation_id="c")
        await until(lambda: sql.value("select count(*) from approvals") >= 20)
        children = sql.column("select conversation_id from runs where parent_run is not null")
        calls = sql.column("select id from live_jobs where worker like '%%.child'")
        *_, last = await asyncio.gather(
            *(two.approve(each.id) for each in (await one.approvals())[::2]),
            *(Conversations(one.app).cancel(child) for child in children[::5]),
            *(two.app.jobs.cancel(job) for job in calls[::7]),
            one.send("c", "stop", if_busy=how),
        )
        await until(lambda: sql("select from runs where id = %s and turns > 0", last.id))
        assert sql("select from runs where parent_run = %s and finished_at is null", run.id) == []
        await last.cancel()
        await drained(sql)
        assert_each_call_has_one_result(await one.messages("c"))

    await rows_read(sql)
    assert (
        sql.value("select deadlocks from pg_stat_database where datname = current_database()") == 0
    )
    assert sql("select id from runs where finished_at is null") == []
    assert sql("select id from approvals where decided_as is null") == []
    assert sql("select from awaited_calls") == []
