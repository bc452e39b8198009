"""A Pydantic AI agent runs unchanged, with a job for each model request and each tool call.

uv run examples/pydantic_ai_agent.py
"""

import asyncio
from dataclasses import dataclass

from pydantic import BaseModel
from pydantic_ai import Agent, ModelRetry, RunContext
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from stepwell import App, Job
from stepwell.agents import Budget
from stepwell.pydantic_ai import current_context, durable

ORDERS = {"acme": {"A-7": 1900}}


def script(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    """Stands in for a model. For a real one, pass a string such as "google:NAME"."""
    calls = [
        ToolCallPart("price_of", {"order": "7"}),
        ToolCallPart("price_of", {"order": "A-7"}),
        ToolCallPart("refund", {"order": "A-7", "cents": 1900}),
        ToolCallPart("final_result", {"order": "A-7", "refunded_cents": 1900}),
    ]
    return ModelResponse([calls[len(messages) // 2]])


@dataclass
class Tenant:
    name: str


@dataclass
class Deps:
    shop: str
    orders: dict[str, int]


class Outcome(BaseModel):
    order: str
    refunded_cents: int


agent = Agent(FunctionModel(script), deps_type=Deps, output_type=Outcome)


@agent.instructions
def instructions(ctx: RunContext[Deps]) -> str:
    return f"Help the customers of {ctx.deps.shop}."


@agent.tool
def price_of(ctx: RunContext[Deps], order: str) -> int:
    """Give what the customer paid, in cents."""
    if order not in ctx.deps.orders:
        raise ModelRetry("An order's number is like A-1.")
    return ctx.deps.orders[order]


@agent.tool_plain(requires_approval=True)
async def refund(order: str, cents: int) -> str:
    """Refund an order."""
    conn = await current_context().transaction()  # Commits with the call's result, exactly once.
    await app.enqueue(send_receipt.new(order=order, cents=cents), conn=conn)
    return "refunded"


app = App(embedded=True)
support = durable(
    app,
    "refunds",
    agent,
    context=Tenant,
    deps=lambda tenant: Deps(tenant.name, ORDERS[tenant.name]),
    budget=Budget(tokens=100_000),
)


@app.worker
async def send_receipt(job: Job, order: str, cents: int) -> str:
    return f"{cents} cents for {order}"


async def main() -> None:
    await app.migrate()
    async with app.running():
        run = await support.start("Please refund order 7.", context=Tenant("acme"))
        async for event in run.events():
            if event.type == "tool_result":
                print(f"{event.message.tool_name}: {event.message.text}")
            elif event.type == "approval_requested":
                print("approving", event.approval.tool, event.approval.arguments)
                await support.approve(event.approval.id, by="ops")
        print(repr((await run.result(timeout=60)).output))


if __name__ == "__main__":
    asyncio.run(main())
