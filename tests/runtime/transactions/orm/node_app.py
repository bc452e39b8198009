"""A real node's app, with a worker for each ORM and driver. It is set up by the environment."""

import os
import threading
from functools import partial

import django
import sqlalchemy
from django.conf import settings
from django.db import connections, models, transaction
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker
from sqlalchemy.util import await_only

from stepwell import App, Job, Next
from stepwell.runtime.concurrency.threads import WorkerThread
from tests.runtime.transactions.orm.writers import BEHIND_POOLER, SQLALCHEMY
from tests.support.board import Board
from tests.support.transactions import sqlalchemy_url

URL, board = os.environ["ORM_URL"], Board(os.environ["BOARD"])
IS_POOLED, IS_SPARE = "POOLED" in os.environ, "SPARE" in os.environ

app = App(lease=1, poll=0.1, grace=0, transaction_pool=50, queues={"default": 100, "isolated": 1})


class Base(DeclarativeBase):
    pass


class Row(Base):
    __tablename__ = "rows"
    job: Mapped[int] = mapped_column(primary_key=True)
    process: Mapped[int]
    driver: Mapped[str]


def django_database(engine="django.db.backends.postgresql", age=0, **more):
    options = conninfo_to_dict(URL) | more
    name = options.pop("dbname")
    return {"ENGINE": engine, "NAME": name, "OPTIONS": options, "CONN_MAX_AGE": age}


settings.configure(
    DATABASES={
        "default": {},
        "django-psycopg": django_database(),
        "django-psycopg2": django_database("faultrun.workload.django_psycopg2"),
        "django-pool-psycopg": django_database(pool={"min_size": 0, "max_size": 2}),
        "django-persistent-psycopg": django_database(age=600),
    }
)
django.setup()
connections["django-psycopg2"]


class DjangoRow(models.Model):
    job = models.BigIntegerField(primary_key=True)
    process = models.IntegerField()
    driver = models.TextField()

    class Meta:
        app_label, db_table = "rows", "rows"


def work(job, wait, driver, run, add, flush, on_commit, pause):
    """The test may hold the advisory locks 0 and -1. A later attempt needs this one's own lock."""
    run(f"select pg_advisory_xact_lock({job.id}), pg_advisory_xact_lock_shared(0) -- job {job.id};")
    add(job=job.id, process=os.getpid(), driver=type(driver).__module__.partition(".")[0])
    on_commit(lambda: board.note("committed", job.id))
    if wait and not IS_SPARE:
        flush()
        board.note("written", os.getpid())
        run("select pg_advisory_xact_lock_shared(-1)") if wait == "in a statement" else pause()
    return Next(census.new().options(queue="unserved"), result=os.getpid())


def on_session(session, job, wait, pause):
    return work(
        job,
        wait,
        session.connection().connection.driver_connection,
        lambda sql: session.execute(sqlalchemy.text(sql)),
        lambda **fields: session.add(Row(**fields)),
        session.flush,
        lambda call: sqlalchemy.event.listen(session, "after_commit", lambda _: call()),
        pause,
    )


def engine_of(kind):
    create = create_async_engine if kind.startswith("async") else sqlalchemy.create_engine
    url = sqlalchemy_url(URL, kind.partition("-")[2])
    url = url.difference_update_query(["sslmode", "gssencmode"])  # asyncpg knows neither.
    return create(url, pool_size=20, connect_args=BEHIND_POOLER[kind] if IS_POOLED else {})


engines = {kind: engine_of(kind) for kind in SQLALCHEMY}


async def in_task(job: Job, kind: str, level: str, wait: str | None) -> Next:
    maker = async_sessionmaker(engines[kind].execution_options(isolation_level=level.upper()))
    session = await job.session(maker)
    return await session.run_sync(on_session, job, wait, lambda: await_only(board.passage()))


def in_thread(job: Job, kind: str, level: str, wait: str | None) -> Next:
    if kind in engines:
        maker = sessionmaker(engines[kind].execution_options(isolation_level=level.upper()))
        return on_session(job.session_sync(maker), job, wait, board.passage_sync)
    job.atomic(kind)
    run = connections[kind].cursor().execute
    run(f"set transaction isolation level {level}")
    return work(
        job,
        wait,
        connections[kind].connection,
        run,
        DjangoRow.objects.using(kind).create,
        lambda: None,
        partial(transaction.on_commit, using=kind),
        board.passage_sync,
    )


for function in (in_task, in_thread):
    app.worker(name=function.__name__)(function)
    app.worker(name=f"isolated {function.__name__}", queue="isolated", isolate="process")(function)


@app.worker
async def census(job: Job) -> list[int]:
    """How many threads are held, and how many connections the ORMs' pools are missing."""
    threads = [thread for thread in threading.enumerate() if isinstance(thread, WorkerThread)]
    stats = connections["django-pool-psycopg"].pool.get_stats()
    return [
        sum(thread._holds for thread in threads),
        sum(engine.pool.checkedout() for engine in engines.values()),
        stats["pool_size"] - stats["pool_available"],
    ]
