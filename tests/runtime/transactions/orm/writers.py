"""One worker for each ORM and driver, whose body is written once, in blocking form."""

from contextlib import contextmanager

import sqlalchemy
from django.db import connection, transaction
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from stepwell import Job
from tests.support.transactions import configure_django, sqlalchemy_url

SQLALCHEMY = ["async-psycopg", "async-asyncpg", "plain-psycopg", "plain-psycopg2"]
KINDS = [*SQLALCHEMY, "django"]
ONE_OF_EACH = ["async-asyncpg", "plain-psycopg2", "django"]

# The settings that each driver needs behind any transaction pooler.
BEHIND_POOLER = {
    "async-psycopg": {"prepare_threshold": None},
    "async-asyncpg": {
        "statement_cache_size": 0,
        "prepared_statement_cache_size": 0,
        "prepared_statement_name_func": lambda: "",
    },
    "plain-psycopg": {"prepare_threshold": None},
    "plain-psycopg2": {},
}

HERE = "(select oid from pg_database where datname = current_database())"
LOCKS = f"select from pg_locks where relation = 'public.written'::regclass and database = {HERE}"
SLEEPING = f"select from pg_stat_activity where datid = {HERE} and wait_event = 'PgSleep'"


class Base(DeclarativeBase):
    pass


class Written(Base):
    __tablename__ = "written"
    __table_args__ = ({"schema": "public"},)
    job: Mapped[int] = mapped_column(primary_key=True)


class OnSession:
    def __init__(self, job, session):
        self.job, self.session = job, session

    def write(self, number=None):
        """Leaves the object pending."""
        self.session.add(Written(job=number or self.job.id))

    def run(self, sql):
        self.session.flush()
        result = self.session.execute(sqlalchemy.text(sql))
        return result.scalar() if result.returns_rows else None

    def savepoint(self):
        return self.session.begin_nested()

    def on_commit(self, callback):
        sqlalchemy.event.listen(self.session, "after_commit", lambda session: callback())

    def close_connection(self):
        self.session.connection().close()


class OnDjango:
    on_commit = staticmethod(transaction.on_commit)

    def __init__(self, job):
        self.job = job

    def write(self, number=None):
        self.run(f"insert into public.written values ({number or self.job.id})")

    def run(self, sql):
        with connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchone()[0] if cursor.description else None

    def savepoint(self):
        return self.job.atomic()

    def close_connection(self):
        connection.close()


class Orm:
    def __init__(self, kind, app, url):
        self.kind, self._app, self._engines = kind, app, []
        self.is_async = kind.startswith("async")
        self.connect_to(url)

    def connect_to(self, url, **options):
        if self.kind == "django":
            configure_django(url)
            return
        create = create_async_engine if self.is_async else sqlalchemy.create_engine
        self.engine = create(sqlalchemy_url(url, self.kind.partition("-")[2]), **options)
        self.maker = (async_sessionmaker if self.is_async else sessionmaker)(self.engine)
        self._engines.append(self.engine)

    def worker(self, body, name=None, **options):
        """`body` is given an `OnSession` or an `OnDjango`."""

        async def in_task(job: Job):
            session = await job.session(self.maker)
            assert await job.session(self.maker) is session
            return await session.run_sync(lambda blocking: body(OnSession(job, blocking)))

        def in_thread(job: Job):
            session = job.session_sync(self.maker)
            assert job.session_sync(self.maker) is session
            return body(OnSession(job, session))

        def with_django(job: Job):
            job.atomic()
            job.atomic()
            return body(OnDjango(job))

        function = with_django if self.kind == "django" else in_task if self.is_async else in_thread
        options = {"name": name or body.__name__, "max_attempts": 1, **options}
        return self._app.worker(**options)(function)

    def checked_out(self):
        return sum(engine.pool.checkedout() for engine in self._engines)

    async def dispose(self):
        for engine in self._engines:
            await engine.dispose() if self.is_async else engine.dispose()


async def run_all(app, *workers):
    """Runs one job of each worker at once, and returns them by worker name when they have ended."""
    async with app.running():
        refs = await app.enqueue_many([worker.new() for worker in workers])
        jobs = [await app.jobs.wait(ref.id, timeout=30) for ref in refs]
    return {job.worker: job for job in jobs}


@contextmanager
def undone(db):
    try:
        with db.savepoint():
            yield
            raise LookupError
    except LookupError:
        pass
