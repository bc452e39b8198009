"""The app that the nodes of the tests of messages, streams and sub-agents run."""

import os

from psycopg.sql import SQL, Identifier

from stepwell import App
from stepwell.agents import Agent, Context, OpenAIChat


def define(app, model_url):
    model = OpenAIChat("scripted", base_url=model_url, stream=True)
    desk = Agent(app, "desk", model=model, instructions="desk")
    cashier = Agent(app, "cashier", model=model, instructions="cashier")
    desk.delegate_to(cashier)

    @cashier.tool(approval=True)
    async def refund(ctx: Context, cents: int) -> str:
        insert = SQL("insert into {} values (%s, %s)")
        table = Identifier(app._core.database.schema.name, "refunds")
        await (await ctx.transaction()).execute(insert.format(table), [ctx.run_id, cents])
        return f"refunded {cents}"

    return desk


app = App(lease=4, poll=0.25)
if "MODEL_URL" in os.environ:
    define(app, os.environ["MODEL_URL"])
