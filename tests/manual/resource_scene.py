"""What the page on resources takes for granted, and what its samples must do."""

from collections.abc import AsyncIterator
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
from sqlalchemy.ext import asyncio as aio
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from stepwell.testing import Sandbox
from tests.support.transactions import sqlalchemy_url


async def resources(page):
    class Base(DeclarativeBase): ...

    class Refund(Base):
        __tablename__ = "refunds"
        cents: Mapped[int] = mapped_column(primary_key=True)

    at_exit = []
    page.sql("create table refunds (cents int primary key)")
    page.given(httpx, AsyncIterator, ExitStack, Sandbox, Refund)
    page.given(aio.AsyncEngine, aio.AsyncSession, aio.async_sessionmaker, aio.create_async_engine)
    page.given(SHOP_URL=sqlalchemy_url(page.sql.url, "asyncpg"))
    page.given(atexit=SimpleNamespace(register=at_exit.append))
    await page.read(stop_at="In a web process")

    assert (await page.ending_of(page.refund.new(500))).state == "completed"
    assert page.sql("table refunds") == [(500,)]
    await page.read()
    await page.close()
    client = page.http.get()
    at_exit.pop()()
    assert client.is_closed

    with Sandbox(page.app, page.sql.url, "stepwell") as sandbox:
        await page.test_a_missing_page(sandbox)
