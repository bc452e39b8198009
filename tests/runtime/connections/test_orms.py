import asyncio
import subprocess
import sys
from contextlib import closing

import pytest
import sqlalchemy
from asgiref.sync import sync_to_async
from django.core.cache import cache
from django.db import connection, connections, transaction
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, sessionmaker

from stepwell import App, InvalidInput, NewJob, SchemaError
from stepwell.agents import Agent, Reply
from stepwell.testing import ScriptedModel
from tests.support.nodes import ROOT
from tests.support.transactions import (
    EVERY_DRIVER,
    EVERY_KIND,
    configure_django,
    sqlalchemy_url,
    transaction_of,
)

TEXT = "100% %s %(lines)s :name $1 ? {schema} ' \" \\ é😀\n\0\ud800"
JOB = NewJob.named("work", {"text": TEXT})
ODD_SCHEMA = "%s %(lines)s :a $1 ?'\"\\é {schema} $stepwell$"


def agent_of(app):
    return Agent(app, "echo", model=ScriptedModel(lambda messages: Reply(text="ok")))


@pytest.fixture
def engine(url):
    return sqlalchemy.create_engine(sqlalchemy_url(url, "psycopg"), poolclass=sqlalchemy.NullPool)


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_jobs_and_runs_share_the_fate_of_the_transaction_and_its_savepoints(app, url, sql, kind):
    agent = agent_of(app)
    with transaction_of(kind, url) as tx:
        tx.call(app, "enqueue", JOB)
        tx.call(agent, "start", "rolled back")
        tx.rollback()

        with tx.undone_savepoint():
            tx.call(app, "enqueue", JOB)
        refs = [tx.call(app, "enqueue", JOB), *tx.call(app, "enqueue_many", [JOB, JOB])]
        run = tx.call(agent, "start", "first")
        tx.call(agent, "send", run.conversation_id, "second")
        assert tx.value(f"select count(*) from {sql.schema}.runs") == 2
        assert sql.states() == {}
        tx.commit()

    ids = sql.column("select id from jobs where worker = 'work' order by id")
    assert ids == [ref.id for ref in refs]
    assert sql.column("select conversation_id from runs") == [run.conversation_id] * 2


@pytest.mark.parametrize("kind", EVERY_DRIVER)
async def test_any_text_and_any_schema_name_pass_through(url, kind):
    app = App(url, schema=f"{ODD_SCHEMA}{EVERY_DRIVER.index(kind)}")
    agent = agent_of(app)

    def submit():
        with transaction_of(kind, url) as tx:
            tx.call(app, "migrate")
            submitted = tx.call(app, "enqueue", JOB), tx.call(agent, "start", TEXT)
            schedule = tx.call(app.schedules, "set", "%s é😀", "@yearly", JOB)
            assert tx.call(app.schedules, "get", schedule.name) == schedule
            assert [each.name for each in tx.call(app.schedules, "list")] == [schedule.name]
            tx.commit()
        return submitted

    ref, run = await asyncio.to_thread(submit)
    async with app.running():
        await run.result(timeout=60)
        assert (await app.jobs.get(ref.id)).args == {"text": TEXT}
        assert (await agent.messages(run.conversation_id))[0].text == TEXT


@pytest.mark.parametrize("kind", EVERY_DRIVER)
def test_a_missing_schema_is_named_and_the_transaction_lives_on(url, kind):
    with transaction_of(kind, url) as tx:
        with pytest.raises(SchemaError, match="stepwell migrate"):
            tx.call(App(schema="absent"), "enqueue", JOB)
        assert tx.value("select 1") == 1


def test_a_connection_in_another_encoding_carries_any_text(app, url):
    agent = agent_of(app)
    latin1 = {"poolclass": sqlalchemy.NullPool, "client_encoding": "latin1"}
    with sqlalchemy.create_engine(sqlalchemy_url(url, "psycopg2"), **latin1).begin() as conn:
        ref, run = app.enqueue_sync(JOB, conn=conn), agent.start_sync(TEXT, conn=conn)
    assert app.jobs.get_sync(ref.id).args == JOB.args
    assert agent.messages_sync(run.conversation_id)[0].text == TEXT


def test_a_connection_that_streams_its_results_works(engine):
    app = App(schema="streamed")
    with engine.connect().execution_options(yield_per=10) as conn:
        app.migrate_sync(conn=conn)
        app.enqueue_sync(JOB, conn=conn)
        assert conn.scalar(sqlalchemy.text("select count(*) from streamed.jobs")) == 1


def test_what_has_no_postgresql_transaction_is_refused(app, url, sql, engine):
    configure_django(url)
    sqlite = sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool)
    with Session(sqlite) as elsewhere:
        for conn, message in [
            (engine, "is an engine"),
            (create_async_engine(sqlalchemy_url(url, "asyncpg")), "is an engine"),
            (sessionmaker(engine), "not sessionmaker"),
            (Session(), "no single engine"),
            (elsewhere, "connected to sqlite"),
            (connections["sqlite"], "connected to sqlite"),
            (connections, "not ConnectionHandler"),
            (cache, "not ConnectionProxy"),
        ]:
            with pytest.raises(InvalidInput, match=message):
                app.enqueue_sync(JOB, conn=conn)
    assert sql.states() == {}


async def test_the_wrong_twin_is_refused_before_a_transaction_begins(app, url, engine):
    configure_django(url)
    blocking = Session(engine)
    session = AsyncSession(create_async_engine(sqlalchemy_url(url, "asyncpg")))
    with pytest.raises(InvalidInput, match="ends in _sync"):
        await app.enqueue(JOB, conn=blocking)
    with pytest.raises(InvalidInput, match="without _sync"):
        app.enqueue_sync(JOB, conn=session)
    with pytest.raises(InvalidInput, match="sync_to_async"):
        await app.enqueue(JOB, conn=connection)
    assert (blocking.in_transaction(), session.in_transaction()) == (False, False)


async def test_async_code_reaches_a_django_transaction_through_sync_to_async(app, url, sql):
    configure_django(url)

    @sync_to_async(thread_sensitive=False)
    def enqueue(*, undo):
        with closing(connection), transaction.atomic():
            ref = app.enqueue_sync(JOB, conn=connection)
            transaction.set_rollback(undo)
        return ref

    await enqueue(undo=True)
    ref = await enqueue(undo=False)
    assert sql.column("select id from jobs") == [ref.id]


def run_python(program, *arguments):
    command = [sys.executable, "-W", "error", "-c", program, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, cwd=ROOT).stdout


DJANGO_OVER_PSYCOPG2 = f"""
import sys

sys.modules["psycopg"] = None  # Django takes psycopg 3 if it can import it.
import django.db.backends.postgresql.base
del sys.modules["psycopg"]

from stepwell import App, NewJob
from tests.support.transactions import transaction_of

app = App(sys.argv[1], schema={ODD_SCHEMA!a})
with transaction_of("django-default", app.url) as tx:
    tx.call(app, "migrate")
    ref = tx.call(app, "enqueue", NewJob.named("work", {JOB.args!a}))
    with tx.undone_savepoint():
        tx.call(app, "enqueue", NewJob.named("work"))
    tx.commit()
    count = tx.value(f"select count(*) from {{app._core.database.schema.quoted}}.jobs")
    print(tx.conn.Database.__name__, count)
    print(ascii(app.jobs.get_sync(ref.id).args))
"""


@pytest.mark.slow
def test_django_works_over_psycopg2(url):
    assert run_python(DJANGO_OVER_PSYCOPG2, url) == f"psycopg2 1\n{JOB.args!a}\n"


WITHOUT_AN_ORM = """
import contextlib, sys
import stepwell.agents

with contextlib.suppress(stepwell.InvalidInput):
    stepwell.App().enqueue_sync(stepwell.NewJob.named("work"), conn=object())
print(sorted({"sqlalchemy", "django", "asyncpg", "psycopg2"} & set(sys.modules)))
"""


def test_stepwell_imports_no_orm():
    assert run_python(WITHOUT_AN_ORM) == "[]\n"
