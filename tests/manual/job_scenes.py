"""What the pages on jobs take for granted, and what their samples must do."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from types import SimpleNamespace

import psycopg
from fastapi import FastAPI
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from stepwell import Job, Snooze
from stepwell.agents import Agent
from tests.support.transactions import sqlalchemy_url
from tests.support.waiting import until


def add_worker(page, name, **options):
    async def take_anything(job: Job, user_id: int = 0, doc: int = 0) -> None: ...

    page.given(**{name: page.app.worker(name=name, **options)(take_anything)})


async def jobs(page):
    uploaded = []

    async def upload(number):
        uploaded.append(number)

    page.sql("create table invoices as select 7 as id, false as paid")
    async with await psycopg.AsyncConnection.connect(page.sql.url) as conn:
        with psycopg.connect(page.sql.url) as sync_conn:
            page.given(upload, conn=conn, sync_conn=sync_conn)
            await page.read()
    assert page.info.result == "sent"

    assert (await page.ending_of(page.export.new(2))).progress == {"done": 2, "of": 2}
    assert uploaded == [0, 1]
    await page.ending_of(page.pay.new(7))
    assert page.sql.value("select paid from invoices")
    await page.ending_of(page.convert.new("a.png"))
    doomed = await page.app.enqueue(page.convert.new("b.png").options(delay=60))
    await page.app.jobs.cancel(doomed.id)
    await until(lambda: page.app.jobs.count(worker="report", state="completed"))


async def other_programs(page):
    await page.read(stop_at="Conversations from SQL")
    await page.ending_of(page.welcome.new(1))
    queues = "select distinct queue, max_attempts from stepwell.jobs"
    await until(lambda: page.sql(queues) == [("mail", 3)])

    Agent(page.app, "support", model="openai:NAME", context=dict[str, int])
    await page.serve()
    await page.read(stop_at="Reading the answer")
    answers = [("completed", text, None, None) for text in ("Where is order 7?", "And order 8?")]
    await until(lambda: page.sql(page.unread[0].code) == answers)


async def frameworks(page):
    class Base(DeclarativeBase): ...

    class Order(Base):
        __tablename__ = "orders"
        id: Mapped[int] = mapped_column(primary_key=True)

    engine = create_engine(sqlalchemy_url(page.sql.url, "psycopg"))
    Base.metadata.create_all(engine)
    add_worker(page, "send_receipt")
    page.given(Session, engine=engine, order=Order())
    page.given(asynccontextmanager, FastAPI, AsyncIterator)
    await page.read()
    engine.dispose()
    async with page.lifespan(FastAPI()):
        await until(lambda: page.app.jobs.count(worker="send_receipt", state="completed"))


async def unique(page):
    add_worker(page, "welcome")
    add_worker(page, "reindex")
    await page.read()
    refs = [await page.app.enqueue(page.after_the_last_edit) for _ in range(2)]
    assert [ref.duplicate for ref in refs] == [False, True]


async def cron(page):
    await page.read()
    await page.serve()
    await until(lambda: len(page.sql("table stepwell.cron_entries")) == 2)
    for job in page.report.new("daily"), page.digest.new(7):
        assert (await page.ending_of(job)).state == "completed"


async def control(page):
    @page.app.worker(backoff=lambda attempt, error: 3600)
    async def welcome(job: Job) -> None:
        raise ConnectionError

    await page.serve()
    await welcome.enqueue()
    await until(lambda: page.app.jobs.count(state="retryable"))
    await page.read()
    assert len(page.page) == 1


async def hooks(page):
    pages = []

    async def page_someone(text):
        pages.append(text)

    page.given(ContextVar, page_someone)
    await page.read()

    @page.app.worker(max_attempts=1)
    async def fail(job: Job) -> None:
        raise ValueError(f"for {page.tenant.get()}")

    await page.serve()  # Before the tenant is set, or the node would inherit it.
    page.tenant.set("acme")
    await page.ending_of(fail.new())
    assert "for acme" in (await until(lambda: pages))[0]


async def limits(page):
    async def call_the_provider():
        return SimpleNamespace(tokens=80_000)

    page.given(call_the_provider)
    await page.read()
    assert (await page.ending_of(page.ask.new(estimate=1000))).state == "completed"
    assert isinstance(await page.ask(None, estimate=20_000), Snooze)


async def storage(page):
    page.given(model="openai:NAME")
    await page.read()
    await page.serve()
    assert "support.prune" in page.app._core.registry.names


async def orm(page):
    class Base(DeclarativeBase): ...

    class Refund(Base):
        __tablename__ = "refunds"
        order: Mapped[int] = mapped_column(primary_key=True)
        cents: Mapped[int]

    page.sql('create table refunds ("order" int, cents int)')
    engine = create_async_engine(sqlalchemy_url(page.sql.url, "asyncpg"))
    page.given(Refund, async_sessionmaker=async_sessionmaker, engine=engine)
    try:
        await page.read()
        await page.ending_of(page.refund.new(7, 500))
    finally:
        await page.close()  # A connection that the node still held would be left open.
        await engine.dispose()
    assert page.sql("select * from refunds") == [(7, 500)]
