"""An agent with stored turns, and a candidate that differs from it in each way."""

import json

from stepwell.agents import Agent, ModelError, Price, Reply, ToolCall, Usage
from stepwell.testing import ScriptedModel

USAGE = Usage(1000, 100)
RULES = "".join(f"Rule {number}: be kind to every customer.\n" for number in range(200))
ORDERS = ["tools", "arguments", "now_answers", "wrong", "reworded", "broken"]


def as_stored(messages):
    order = messages[0].text.split()[-1]
    if messages[-1].role == "user":
        return Reply("", [ToolCall("look_up", {"order": order, "days": 5})], USAGE)
    return Reply("Your order has shipped, and comes on Friday.", usage=USAGE)


def changed(messages):
    order, is_first = messages[0].text.split()[-1], len(messages) == 1
    if order == "broken" and is_first:
        raise ModelError("no such model", status=404)
    replies = {
        ("tools", True): Reply("", [ToolCall("refund", {"order": order})], USAGE),
        ("arguments", True): Reply("", [ToolCall("look_up", {"days": 30, "order": order})], USAGE),
        ("now_answers", True): Reply("<b>No idea.</b>", usage=USAGE),
        ("wrong", False): Reply("Your order has shipped, and comes on Monday.", usage=USAGE),
        ("reworded", False): Reply("Your order has left us, and comes on Friday.", usage=USAGE),
    }
    return replies.get((order, is_first)) or as_stored(messages)


def judge():
    def script(messages):
        same = "Monday" not in messages[-1].text
        return json.dumps({"same": same, "reason": "The days agree." if same else "Another day."})

    return ScriptedModel(script, name="old")


class Desk:
    def __init__(self, app):
        self.app = app
        self.stored = self._agent("desk", "old", as_stored, f"{RULES}Never refund.")
        self.candidate = self._agent("desk_v2", "new", changed, f"{RULES}Always refund.")
        self.unpriced = self._agent("desk_v3", "free", changed, f"{RULES}Never refund.")

    def _agent(self, name, model, script, instructions):
        prices = {"old": Price(input=1, output=10), "new": Price(input=2, output=20)}
        model = ScriptedModel(script, name=model)
        agent = Agent(self.app, name, model=model, prices=prices, instructions=instructions)

        @agent.tool
        async def look_up(order: str, days: int) -> str:
            """Finds an order of the last days."""
            return "shipped"

        agent.tool(name="refund")(lambda order: "refunded")
        return agent

    async def store(self, orders=ORDERS):
        """Two turns for each order, in a conversation that has the order as its id."""
        runs = [
            await self.stored.start(f"Where is order {order}", conversation_id=order)
            for order in orders
        ]
        for run in runs:
            await run.result(timeout=60)
