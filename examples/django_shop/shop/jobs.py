import re

from shop.models import Order, Refund
from stepwell import Job
from stepwell.agents import Agent, Context, Message, Reply, ToolCall, ToolError
from stepwell.django import app
from stepwell.testing import ScriptedModel


@app.worker(queue="mail")
def write_receipt(job: Job, order_id: int) -> None:
    job.atomic()  # From here on, the ORM's writes commit with the job's outcome.
    order = Order.objects.get(id=order_id)
    order.receipt += f"paid ${order.cents / 100:.2f}"
    order.save(update_fields=["receipt"])


def script(messages: list[Message]) -> Reply:
    """Stands in for a model. For a real one, pass `model="openai:NAME"`."""
    if messages[-1].role == "tool":
        return Reply(text=messages[-1].text)
    if number := re.search(r"\d+", messages[-1].text):
        return Reply(tool_calls=[ToolCall("refund", {"order_id": int(number[0])})])
    return Reply(text="Which order should I refund?")


support = Agent(app, "support", model=ScriptedModel(script), instructions="Help with orders.")


@support.tool
def refund(ctx: Context, order_id: int) -> str:
    """Refund an order in full."""
    ctx.atomic()  # The refund commits with the tool's result, so a retry makes no second one.
    order = Order.objects.select_for_update().filter(id=order_id).first()
    if order is None or order.refund_set.exists():
        raise ToolError(f"There is no order {order_id} left to refund.")
    Refund.objects.create(order=order, cents=order.cents)
    return f"Order {order_id} is refunded."
