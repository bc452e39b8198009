from stepwell.agents import Agent, Budget, Reply, ToolCall, Usage
from stepwell.agents.client.conversations import Conversations
from stepwell.testing import ScriptedModel
from tests.agents.budgets.billing import Bill


def delegating(app, name, child, times=1, **options):
    def script(messages):
        if messages[-1].role == "tool":
            return Reply(" | ".join(each.text for each in messages[-times:]), usage=Usage(7, 3))
        return Reply("", [ToolCall(child.name, {"request": "go"})] * times, Usage(7, 3))

    agent = Agent(app, name, model=ScriptedModel(script, max_tokens=10), **options)
    agent.delegate_to(child)
    return agent


async def test_a_call_is_charged_to_every_run_above_it(app):
    clerk = Agent(app, "clerk", model=Bill(90).model())
    lead = delegating(app, "lead", delegating(app, "deputy", clerk, times=2))
    async with app.running():
        run = await lead.start("go", budget=Budget(tokens=50_000))
        result = await run.result(timeout=30)
    (deputy_run,) = (await run.info()).children
    assert (await lead.run(deputy_run).spent()).tokens == 220
    assert (await run.spent()).tokens == result.usage.total_tokens == 240


async def test_a_sub_agents_own_budget_holds_too_and_its_parent_goes_on(app):
    clerk = Agent(app, "clerk", model=Bill().model(), budget=Budget(turns=0))
    lead = delegating(app, "lead", clerk)
    async with app.running():
        result = await (await lead.start("go", budget=Budget(turns=9))).result(timeout=30)
    assert result.output == "Error: clerk failed (budget): the budget's turns are used up"


async def test_those_who_wait_go_on_once_a_reservation_proves_too_high(app):
    bill = Bill(90)
    lead = delegating(app, "lead", Agent(app, "clerk", model=bill.model(max_tokens=5000)), times=3)
    async with app.running():
        await (await lead.start("go", budget=Budget(tokens=6000))).result(timeout=30)
    assert bill.tokens == 300


async def test_accounts_go_with_their_conversation(app, sql):
    lead = delegating(app, "lead", Agent(app, "clerk", model=Bill().model()))
    async with app.running():
        run = await lead.start("go", budget=Budget(turns=9))
        await run.result(timeout=30)
    assert sql.value("select count(*) from accounts") == 2
    await Conversations(app).delete(run.conversation_id)
    assert sql.value("select count(*) from accounts") == 0
