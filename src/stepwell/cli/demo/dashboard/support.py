"""The shop's agent, whose script streams its replies and asks for an approval."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import suppress

from stepwell import App
from stepwell.agents import Agent, Caps, Message, Price, Reply, RunFailed, ToolCall, ToolError
from stepwell.cli.demo import shop
from stepwell.testing import ScriptedModel

QUESTIONS = (
    ("corner-books", "ann", "Where is order 12?"),
    ("corner-books", "ben", "Has order 7 been sent?"),
    ("tea-house", "chie", "When will order 21 arrive?"),
    ("tea-house", "dev", "Order 44 came late. Can I have a voucher?"),
)
"""Each with its tenant and its owner."""


async def open_conversations(app: App, agent: Agent[None]) -> None:
    caps = Caps(app)
    await caps.set("corner-books", dollars=5)
    await caps.set("tea-house", tokens=200_000, per="day", when_spent="wait")
    for tenant, owner, question in QUESTIONS:
        await agent.start(question, partition=tenant, owner=owner)

    # This tenant's first run fails at its cap, and its second completes under a higher one.
    await caps.set("free-trial", dollars=0)
    run = await agent.start("Where is order 3?", partition="free-trial", owner="eve")
    with suppress(RunFailed):
        await run.result()
    await caps.set("free-trial", dollars=0.25)
    await agent.send(run.conversation_id, "Hello? I asked about order 3.")


def agent_of(app: App) -> Agent[None]:
    prices = {"scripted": Price(input=3, output=15)}
    support = Agent(app, "support", model=ScriptedModel(script), prices=prices)
    support.tool(look_up)
    support.tool(approval=True)(give_voucher)
    return support


async def look_up(order: int) -> dict[str, object]:
    """Find an order."""
    await asyncio.sleep(0.4)
    if order not in shop.PRICES:
        raise ToolError(f"There is no order {order}.")
    return {"order": order, "cents": shop.PRICES[order], "status": "shipped"}


async def give_voucher(order: int, cents: int) -> str:
    """Send the customer a voucher."""
    return f"A voucher of ${cents / 100:.2f} was sent for order {order}."


async def script(messages: list[Message]) -> AsyncIterator[Reply | str]:
    text, call = _next_move(messages)
    for word in re.findall(r"\S+\s*", text):
        await asyncio.sleep(0.06)
        yield word
    yield Reply(tool_calls=[call] if call else [])


def _next_move(messages: list[Message]) -> tuple[str, ToolCall | None]:
    last, asked = messages[-1], next(each for each in reversed(messages) if each.role == "user")
    if not (numbers := re.findall(r"\d{1,9}", asked.text)):
        return "I am a script, not a real model. Ask about order 7, or for a voucher for it.", None
    order = int(numbers[0])
    if last is asked:
        return "Let me look that up.", ToolCall("look_up", {"order": order})
    if last.is_error:
        return f"I am sorry, that did not work. {last.text}", None
    if last.tool_name == "give_voucher":
        return f"That is done. {last.text}", None
    if "voucher" in asked.text.lower():
        call = ToolCall("give_voucher", {"order": order, "cents": 500})
        return "I am sorry about that. I will ask a colleague to approve a voucher.", call
    return f"Order {order} has left the warehouse, and should reach you within two days.", None
