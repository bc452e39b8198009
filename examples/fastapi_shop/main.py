"""A web process that is also a node. Requests, a worker and a tool write through SQLAlchemy.

DATABASE_URL=postgresql+asyncpg://... uvicorn main:api
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from sqlalchemy import CheckConstraint, ForeignKey, func, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from stepwell import App, Job
from stepwell.agents import Agent, Context, Message, Reply, ToolCall, ToolError
from stepwell.testing import ScriptedModel

app = App()
engine = create_async_engine(os.environ["DATABASE_URL"])
new_session = async_sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "example_orders"
    __table_args__ = (CheckConstraint("cents > 0"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    cents: Mapped[int]


class Entry(Base):
    """A line in the shop's books. A refund is negative."""

    __tablename__ = "example_entries"

    id: Mapped[int] = mapped_column(primary_key=True)
    order_id: Mapped[str] = mapped_column(ForeignKey(Order.id))
    cents: Mapped[int]


@app.worker
async def book_sale(job: Job, order_id: str) -> None:
    session = await job.session(new_session)  # It commits with the job's outcome, exactly once.
    order = await session.get_one(Order, order_id)
    session.add(Entry(order_id=order.id, cents=order.cents))


def script(messages: list[Message]) -> Reply:
    """Stands in for a model that is told "Refund ORDER CENTS", and reports the result."""
    match messages[-1].role, messages[-1].text.split():
        case "user", ["Refund", order_id, cents]:
            return Reply(tool_calls=[ToolCall("refund", {"order_id": order_id, "cents": cents})])
        case "user", _:
            return Reply("Which order, and how much?")
    return Reply(messages[-1].text)


support = Agent(app, "shop_support", model=ScriptedModel(script))


@support.tool
async def refund(ctx: Context, order_id: str, cents: int) -> str:
    """Refund part or all of an order."""
    session = await ctx.session(new_session)  # It commits with the tool's result.
    await session.get(Order, order_id, with_for_update=True)  # Refunds of one order take turns.
    left = await session.scalar(select(func.sum(Entry.cents)).where(Entry.order_id == order_id))
    if not 0 < cents <= (left or 0):
        raise ToolError(f"This order has {left or 0} cents left to refund.")
    session.add(Entry(order_id=order_id, cents=-cents))
    return f"Refunded {cents} cents."


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[None]:
    # A larger application leaves its tables and stepwell's to Alembic.
    async with engine.begin() as conn:
        await conn.run_sync(Base.metadata.create_all)
        await app.migrate(conn=conn)
    async with app.running():  # `async with app:` leaves the jobs to other processes.
        yield
    await engine.dispose()


async def request_session() -> AsyncIterator[AsyncSession]:
    async with new_session() as session:
        yield session


api = FastAPI(lifespan=lifespan)


@api.post("/orders/{order_id}", status_code=201)
async def place_order(
    order_id: str, cents: int, session: Annotated[AsyncSession, Depends(request_session)]
) -> dict[str, int]:
    session.add(Order(id=order_id, cents=cents))
    booking = await app.enqueue(book_sale.new(order_id), conn=session)
    try:
        # Here, since a dependency's code after `yield` runs once the response has been sent.
        await session.commit()
    except IntegrityError:
        raise HTTPException(409, "this order exists, or has no price") from None
    return {"booking_job": booking.id}


@api.post("/support")
async def ask_support(text: str) -> dict[str, str]:
    run = await support.start(text)
    return {"answer": (await run.result(timeout=60)).output}
