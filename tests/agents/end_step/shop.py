"""An agent whose end step writes each run to a table, in the step's own transaction."""

from stepwell.agents import Agent, Context, ModelError, Reply, RunInfo, ToolCall, Usage
from stepwell.testing import ScriptedModel
from tests.conftest import SCHEMA
from tests.support.waiting import until

TABLE = "create table endings (agent text, run text, state text, reason text)"


def script(messages):
    """Calls the tool that the message names after "call", and otherwise repeats the message."""
    last = messages[-1]
    if last.text == "break":
        raise ModelError("broken")
    if last.role == "user" and last.text.startswith("call "):
        tool, _, request = last.text.removeprefix("call ").partition(" ")
        call = ToolCall(tool, {"request": request} if request else {})
        return Reply("", [call], usage=Usage(10, 1))
    return Reply(f"re: {last.text}", usage=Usage(10, 1))


def plain(app, name="shop", **settings):
    agent = Agent(app, name, model=ScriptedModel(script), **settings)
    agent.tool(name="pay", approval=True)(lambda: "paid")
    return agent


async def write(ctx, agent, ended):
    conn = await ctx.transaction()
    row = [agent, ended.id, ended.state, ended.reason]
    await conn.execute(f"insert into {SCHEMA}.endings values (%s, %s, %s, %s)", row)


def recording(app, name="shop", step=(), **settings):
    agent = plain(app, name, **settings)

    @agent.step(on="end", **dict(step))
    async def record(ctx: Context, ended: RunInfo) -> None:
        await write(ctx, name, ended)

    return agent


async def endings(sql):
    """The table's rows once no job is left, so that a second row for a run would be there."""
    await until(lambda: not sql("select from live_jobs"))
    return sorted(sql("table endings"))
