from stepwell.agents import Agent, Reply, ToolCall
from stepwell.testing import ScriptedModel
from tests.support.waiting import until


async def test_an_approval_and_a_run_that_began_a_day_ahead_count_from_now(app, sql):
    model = ScriptedModel(lambda messages: Reply(tool_calls=[ToolCall("refund", {})]))
    agent = Agent(app, "shop", model=model)

    @agent.tool(approval=True, approval_timeout=3600)
    async def refund() -> str:
        return "done"

    async with app.running():
        await agent.start("Refund me")
        await until(lambda: sql.states().get("waiting"))
    sql("update runs set started_at = now() + '1 day', moved_at = now() + '1 day'")
    sql("update approvals set created_at = created_at + '24h', expires_at = expires_at + '24h'")
    async with app.running():
        await until(lambda: sql("select from runs where greatest(started_at, moved_at) <= now()"))
    assert 3540 < sql.value("select date_part('epoch', expires_at - now()) from approvals") < 3600
