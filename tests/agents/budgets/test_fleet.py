"""Budgets and rates that real node processes share, some of which are killed."""

import asyncio

import pytest

from stepwell.agents import Budget, Reply, Spending, ToolCall, Usage
from stepwell.testing import ScriptedServer
from tests.agents.budgets import fleet
from tests.agents.budgets.billing import BOUND_OF_GO, failure_of
from tests.agents.budgets.strict_provider import StrictProvider
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def start(nodes, server, count):
    env = {"MODEL_URL": server.base_url}
    return nodes.start_many(count, "tests.agents.budgets.fleet:app", env=env)


def kill_the_busy_one(sql, started):
    holder = sql.value("select node from live_jobs where token is not null")
    next(node for node in started if node.registration == holder).kill()


async def test_five_sub_agents_share_a_budget_that_fits_one_call(app, sql, nodes):
    answer = []

    async def script(messages):
        if messages[-1].role == "tool":
            return Reply("\n".join(each.text for each in messages[-5:]), usage=Usage(300, 50))
        if messages[0].text == "go":
            return Reply("", [ToolCall("clerk", {"request": "work"})] * 5, Usage(100, 50))
        await until(lambda: answer)
        return Reply("worked", usage=Usage(10, 5000))

    clerks = "select count(*) from jobs where worker = 'clerk.start' and state = %s"
    with ScriptedServer(script) as server:
        lead = fleet.define(app, server.base_url)["lead"]
        start(nodes, server, 3)
        run = await lead.start("go", budget=Budget(tokens=8000))
        await until(lambda: len(server.requests) == 2)
        await until(lambda: sql.value(clerks, "scheduled") == 4)  # They wait, in no slot.
        answer.append(True)
        result = await run.result(timeout=60)

    results = sorted(result.output.splitlines())
    assert [each.startswith("Error: clerk failed (budget)") for each in results[:4]] == [True] * 4
    assert (results[4], len(server.requests)) == ("worked", 3)
    assert await run.spent() == Spending(5510, None, 3)
    assert result.usage.total_tokens == 5510


async def test_calls_lost_with_their_nodes_stay_spent(app, sql, nodes):
    async def script(messages):
        await asyncio.Event().wait()

    with ScriptedServer(script) as server:
        clerk = fleet.define(app, server.base_url)["clerk"]
        started = start(nodes, server, 3)
        run = await clerk.start("go", budget=Budget(tokens=10_200))
        for sent in (1, 2):
            await until(lambda sent=sent: len(server.requests) == sent)
            kill_the_busy_one(sql, started)
        assert (await failure_of(run)).reason == "budget"
    assert len(server.requests) == 2
    assert await run.spent() == Spending(2 * (BOUND_OF_GO + 5000), None, 2)
    assert [(step.name, step.state) for step in (await run.info()).steps] == [("turn", "lost")] * 2


async def test_a_step_that_is_killed_keeps_the_usage_of_its_answered_calls(app, sql, nodes):
    async def script(messages):
        if len(server.requests) == 2:
            await asyncio.Event().wait()
        return Reply("ok", usage=Usage(10, 1))

    with ScriptedServer(script) as server:
        guarded = fleet.define(app, server.base_url)["guarded"]
        started = start(nodes, server, 2)
        run = await guarded.start("go")
        await until(lambda: len(server.requests) == 2)
        kill_the_busy_one(sql, started)
        assert (await run.result(timeout=60)).usage.total_tokens == 33
    assert [step.tokens for step in (await run.info()).steps if step.model] == [(10, 1)] * 3


async def test_three_nodes_share_a_providers_rates(app, sql, nodes):
    used = 20

    def let_a_period_pass():
        sql("delete from tallies")
        sql("update live_jobs set run_at = now()")

    def at_rest(completed):
        return sql.states() == {"completed": completed, "scheduled": 20 - completed}

    with ScriptedServer(lambda _: Reply("ok", usage=Usage(10, used - 10))) as server:
        limited = fleet.define(app, server.base_url)["limited"]
        for _ in range(20):
            await limited.start("go")
        start(nodes, server, 3)  # With 6 slots in all.
        # Some may have met the tokens that others had reserved, so the first period may fit fewer.
        await until(lambda: set(sql.states()) == {"completed", "scheduled"})
        first = len(server.requests)
        assert 3 <= first <= fleet.REQUESTS

        used = 550
        let_a_period_pass()
        await until(lambda: at_rest(first + fleet.TOKENS // used))
        assert len(server.requests) == first + 3
    assert sql("select distinct errors from jobs") == [([],)]


async def test_a_provider_that_enforces_its_rates_refuses_nothing_from_three_nodes(app, sql, nodes):
    provider = StrictProvider(**{name: rate.amount for name, rate in fleet.PER_SECOND.items()})
    with ScriptedServer(provider.script) as server:
        paced = fleet.define(app, server.base_url)["paced"]
        start(nodes, server, 3)
        # Requests run out first for the short prompts, and tokens for the long ones.
        for prompt, count in (("go", 14), ("go" * 150, 7)):
            for run in [await paced.start(prompt) for _ in range(count)]:
                await run.result(timeout=60)
    assert (len(provider.accepted), provider.refused) == (21, 0)
    assert sql("select distinct errors from jobs") == [([],)]
