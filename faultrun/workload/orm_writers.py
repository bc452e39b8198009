"""Workers and tools that write through an ORM. Only nodes import this, as it sets Django up."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

import django
import sqlalchemy
from django.conf import settings
from django.db import connections, models
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from faultrun.workload import django_psycopg2, effects
from faultrun.workload.agent import clerk
from faultrun.workload.app import app
from faultrun.workload.django_psycopg2 import base  # noqa: F401 (before any thread starts)
from faultrun.workload.workers import quick, soon
from stepwell import Job, Next
from stepwell.agents import Context

_HOLD = 0.1
"""How long a transaction stays open after its write, for faults to meet it."""

settings.configure(
    DATABASES={
        "default": {},
        "django_psycopg": {"ENGINE": "django.db.backends.postgresql"},
        "django_psycopg2": {"ENGINE": django_psycopg2.__name__},
    }
)
django.setup()


class Base(DeclarativeBase):
    pass


class Effect(Base):
    __tablename__ = "effects"
    __table_args__ = ({"schema": "faults"},)

    key: Mapped[str] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(sqlalchemy.BigInteger)
    token: Mapped[int] = mapped_column(sqlalchemy.BigInteger)
    began: Mapped[float | None]
    ended: Mapped[float]
    writer: Mapped[str]


class DjangoEffect(models.Model):
    key = models.TextField(primary_key=True)
    job_id = models.BigIntegerField()
    token = models.BigIntegerField()
    began = models.FloatField(null=True)
    ended = models.FloatField()
    writer = models.TextField()

    class Meta:
        app_label, db_table = "faults", '"faults"."effects"'


@app.resource
async def engines() -> AsyncIterator[dict[str, Any]]:
    """By writer. They and Django go through the node's proxy, whose address only the app knows."""
    url = sqlalchemy.make_url(app.url).set(query={})
    for alias in ("django_psycopg", "django_psycopg2"):
        place = {"HOST": url.host, "PORT": url.port, "USER": url.username, "NAME": url.database}
        connections.settings[alias].update(place)

    def through(driver: str) -> sqlalchemy.URL:
        return url.set(drivername=f"postgresql+{driver}")

    awaited = {
        f"async_{each}": create_async_engine(through(each)) for each in ("psycopg", "asyncpg")
    }
    plain = {
        f"plain_{each}": sqlalchemy.create_engine(through(each)) for each in ("psycopg", "psycopg2")
    }
    yield awaited | plain
    for engine in plain.values():
        engine.dispose()
    await asyncio.gather(*(engine.dispose() for engine in awaited.values()))


async def write(owner: Job | Context[str], job: Job, writer: str, key: str) -> None:
    session = await owner.session(async_sessionmaker(_engine(writer, key)))
    await session.run_sync(_add, job, "async", key)
    await asyncio.sleep(_HOLD)


def write_sync(owner: Job | Context[str], job: Job, writer: str, key: str) -> None:
    if writer in engines.get():
        _add(owner.session_sync(sessionmaker(_engine(writer, key))), job, "plain", key)
    else:
        owner.atomic(writer)
        conn = connections[writer]
        if effects.level_for(key) != effects.DEFAULT_LEVEL:
            conn.cursor().execute(effects.LOWER)
        DjangoEffect.objects.using(writer).create(**_row(job, key, "django", conn.connection))
    time.sleep(_HOLD)


def _engine(writer: str, key: str) -> Any:
    engine, level = engines.get()[writer], effects.level_for(key)
    if level == effects.DEFAULT_LEVEL:
        return engine
    return engine.execution_options(isolation_level=level.upper())


def _add(session: Any, job: Job, family: str, key: str) -> None:
    """A first attempt commits its session, and a later one leaves the object pending."""
    driver = session.connection().connection.driver_connection
    session.add(Effect(**_row(job, key, family, driver)))
    if job.attempt == 1:
        session.commit()


def _row(job: Job, key: str, family: str, driver: object) -> dict[str, Any]:
    """The writer is named for the driver that the connection really has."""
    package = type(driver).__module__.partition(".")[0]
    return effects.row(job, key) | {"writer": f"{family}_{package}"}


def _ending(job: Job, key: str, is_flaky: bool) -> Next:
    if is_flaky and job.attempt == 1:
        raise RuntimeError("the first attempt fails, after its write")
    return Next(quick.new(f"{key}/next"))


def _register(writer: str) -> None:
    async def worker(job: Job, key: str, is_flaky: bool) -> Next:
        await write(job, job, writer, key)
        return _ending(job, key, is_flaky)

    def plain_worker(job: Job, key: str, is_flaky: bool) -> Next:
        write_sync(job, job, writer, key)
        return _ending(job, key, is_flaky)

    async def tool(ctx: Context[str], key: str) -> str:
        await write(ctx, ctx.job, writer, key)
        return key

    def plain_tool(ctx: Context[str], key: str) -> str:
        write_sync(ctx, ctx.job, writer, key)
        return key

    is_async = writer.startswith("async")
    app.worker(name=writer, backoff=soon)(worker if is_async else plain_worker)
    clerk.tool(name=writer, max_attempts=20, backoff=soon)(tool if is_async else plain_tool)


for _writer in effects.ORM_WRITERS:
    _register(_writer)
