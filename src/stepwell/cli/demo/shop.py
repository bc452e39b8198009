"""The demo's agent, its customers' questions, and the script that stands in for a model."""

import re
from typing import Any

from stepwell import App
from stepwell.agents import Agent, Context, Message, Reply, ToolCall, ToolError
from stepwell.agents.models import Model, resolve_model

LEASE = 2
GATE = 1
"""An advisory lock. The demo holds it until the kill, so that the kill always hits a tool call."""

PRICES = {7: 2400, 12: 1850, 31: 900, 44: 6200}
QUESTIONS = (
    "Refund order 7, it arrived broken.",
    "Please refund order 12.",
    "Wrong size. Refund order 31.",
    "Refund order 44, it never came.",
)

# No unique constraint, so that a refund that was written twice would show.
TABLE = "create table refunds (id serial, order_id integer, call text)"


def script(messages: list[Message]) -> Reply:
    last = messages[-1]
    if last.role == "tool":
        return Reply(text=f"Done. {last.text}")
    orders = re.findall(r"\d+", last.text)
    return Reply(tool_calls=[ToolCall("refund", {"order": int(order)}) for order in orders])


def model_at(name: str, base_url: str | None) -> Model:
    return resolve_model(f"openai:{name}", base_url=base_url, stream=False, timeout=120)


def support_agent(url: str, model: Model) -> Agent[None]:
    app = App(url, lease=LEASE, poll=0.2, grace=1)
    instructions = "You work for a shop. Refund orders with the refund tool, then confirm briefly."
    support = Agent(app, "support", model=model, instructions=instructions, max_turns=4)
    support.tool(refund)
    return support


async def refund(ctx: Context[Any], order: int) -> str:
    """Refund an order.

    Args:
        order: The order's number.
    """
    if order not in PRICES:
        raise ToolError(f"There is no order {order}.")
    conn = await ctx.transaction()
    await conn.execute(
        "insert into public.refunds (order_id, call) values (%s, %s)", [order, ctx.idempotency_key]
    )
    await conn.execute("select pg_advisory_xact_lock_shared(%s)", [GATE])
    return f"Refunded ${PRICES[order] / 100:.2f} for order {order}."
