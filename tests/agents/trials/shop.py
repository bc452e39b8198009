"""An agent with stored turns, and the module that the nodes of a trial run."""

import os

from stepwell import App
from stepwell.agents import Agent, OpenAIChat, Price, Reply, ToolCall, Usage
from stepwell.testing import ScriptedModel

PRICES = {"old": Price(input=1, output=10), "new": Price(input=2, output=20)}
USAGE = Usage(1000, 100)


def as_stored(messages):
    """Looks up the order that the user names, and then answers."""
    if messages[-1].role == "user":
        return Reply("", [ToolCall("look_up", {"order": messages[-1].text, "n": 5})], USAGE)
    return Reply(f"Order {messages[0].text} has shipped.", usage=USAGE)


def define(app, name, script, ran=None, **options):
    model = ScriptedModel(script, name="old" if name == "support" else "new", max_tokens=100)
    agent = Agent(app, name, **{"model": model, "prices": PRICES, **options})

    @agent.tool
    def look_up(order: str, n: int) -> str:
        if ran is not None:
            ran.append(order)
        return "shipped"

    agent.tool(name="refund")(lambda: "refunded")
    return agent


async def store_turns(agent, orders, **options):
    """Two turns for each order, in a conversation that has the order as its id."""
    async with agent.app.running():
        runs = [await agent.start(order, conversation_id=order, **options) for order in orders]
        for run in runs:
            await run.result(timeout=60)


def copy_turns(sql, order, others):
    """The same as `store_turns` for each of the others, in far less time."""
    for table, key in (
        ("conversations", "id"),
        ("runs", "conversation_id"),
        ("messages", "conversation_id"),
        ("setup_uses", "conversation_id"),
    ):
        sql(
            f"""
            insert into {table} overriding system value
            select copy.* from {table} stored, unnest(%s::text[]) other,
                 replace(to_json(stored)::text, %s, other) renamed,
                 json_populate_record(null::{table}, renamed::json) copy
            where stored.{key} = %s
            """,
            others,
            order,
            order,
        )


def served_candidate(app, url):
    model = OpenAIChat("new", base_url=url, api_key="k", stream=False)
    return define(app, "candidate", as_stored, model=model)


app = App(lease=2, poll=0.25)
if "MODEL_URL" in os.environ:
    served_candidate(app, os.environ["MODEL_URL"])
