"""Engines, roles and mixtures that cannot carry a job's transaction."""

import asyncio
import secrets

import psycopg
import pytest
import sqlalchemy
from asgiref.sync import sync_to_async
from django.db import transaction
from psycopg.conninfo import make_conninfo
from sqlalchemy.ext.asyncio import async_sessionmaker
from sqlalchemy.orm import scoped_session, sessionmaker

from stepwell import Job
from tests.runtime.transactions.orm.writers import ONE_OF_EACH, Written, run_all


async def complaints(app, **bodies):
    workers = [app.worker(name=name, max_attempts=1)(body) for name, body in bodies.items()]
    jobs = await run_all(app, *workers)
    return {name: job.errors[0].message if job.errors else None for name, job in jobs.items()}


@pytest.mark.parametrize("orm", ONE_OF_EACH, indirect=True)
async def test_an_engine_must_reach_the_jobs_database_with_a_fit_role(
    app, orm, url, schema, superuser_url, sql, written
):
    role = f"shop_{secrets.token_hex(4)}"
    worker = orm.worker(lambda db: db.write(), "writes")

    async def outcome_on(**parts):
        await asyncio.to_thread(orm.connect_to, make_conninfo(url, **parts))
        job = await app.jobs.wait((await worker.enqueue()).id, timeout=30)
        return job.errors[0].message if job.errors else job.state

    with psycopg.connect(superuser_url, autocommit=True) as root:
        root.execute(f"create role {role} login")
        sql(f"grant all on public.written to {role}")
        async with app.running():
            assert 'another database, "postgres"' in await outcome_on(dbname="postgres")
            assert '"nowhere" does not exist' in await outcome_on(dbname="nowhere")
            assert f'role "{role}" of' in (refusal := await outcome_on(user=role))
            assert "cannot finish jobs" in refusal
            sql(f"""
                grant usage on schema {schema} to {role};
                grant usage on all sequences in schema {schema} to {role};
                grant select, insert, update, delete on all tables in schema {schema} to {role}
            """)
            assert "a frozen node would keep its locks" in await outcome_on(user=role)
            assert written() == []
            root.execute(f"grant {role} to tenant")
            assert await outcome_on(user=role) == "completed"

    assert len(written()) == 1


@pytest.mark.parametrize("orm", ["async-asyncpg"], indirect=True)
async def test_an_async_worker_is_told_what_it_has_mixed_up(app, orm):
    async def mixes(job: Job):
        await job.session(orm.maker)
        await job.transaction()

    async def other_maker(job: Job):
        await job.session(orm.maker)
        await job.session(async_sessionmaker(orm.engine))

    async def engine(job: Job):
        await job.session(orm.engine)

    async def blocking_maker(job: Job):
        await job.session(sessionmaker())

    async def blocks(job: Job):
        job.session_sync(sessionmaker())

    async def autocommit(job: Job):
        engine = orm.engine.execution_options(isolation_level="AUTOCOMMIT")
        await job.session(async_sessionmaker(engine))

    def own_loop(job: Job):
        asyncio.run(job.session(orm.maker))

    expected = {
        mixes: "begun with session(), and must keep to it, so it cannot also use transaction()",
        other_maker: "with another sessionmaker",
        engine: "not AsyncEngine: pass async_sessionmaker(engine)",
        blocking_maker: "use session_sync()",
        blocks: "await session() instead",
        autocommit: "AUTOCOMMIT",
        own_loop: "only on the node's event loop",
    }
    found = await complaints(app, **{body.__name__: body for body in expected})

    for body, words in expected.items():
        assert words in found[body.__name__]


@pytest.mark.parametrize("orm", ["plain-psycopg"], indirect=True)
async def test_a_session_has_one_engine_of_postgresql(app, orm, written):
    sqlite = sqlalchemy.create_engine("sqlite://")

    def writing_with(maker):
        def body(job: Job):
            job.session_sync(maker).add(Written(job=job.id))

        return body

    found = await complaints(
        app,
        sqlite=writing_with(sessionmaker(sqlite)),
        unbound=writing_with(sessionmaker()),
        scoped=writing_with(scoped_session(orm.maker)),
        routed=writing_with(sessionmaker(orm.engine, binds={Written: sqlite})),
        by_model=writing_with(sessionmaker(binds={Written: orm.engine})),
    )

    assert "is for sqlite" in found["sqlite"]
    assert "has no engines" in found["unbound"]
    assert "pass its session_factory" in found["scoped"]
    assert "a second engine" in found["routed"]
    assert (found["by_model"], len(written())) == (None, 1)


@pytest.mark.parametrize("orm", ["django"], indirect=True)
async def test_atomic_is_the_outermost_block_of_a_plain_worker(app, orm):
    async def shared_thread(job: Job):
        await sync_to_async(job.atomic)()

    @transaction.atomic
    def nested(job: Job):
        job.atomic()

    def mixes(job: Job):
        job.transaction_sync()
        job.atomic()

    def two_aliases(job: Job):
        job.atomic()
        job.atomic(using="server_side_binding")

    def sqlite(job: Job):
        job.atomic("sqlite")

    def unknown(job: Job):
        job.atomic("replica")

    def rolls_back(job: Job):
        job.atomic("server_side_binding")
        transaction.set_rollback(True, "server_side_binding")

    expected = {
        shared_thread: "by a plain def worker",
        nested: "already in a transaction",
        mixes: "begun with transaction_sync(), and must keep to it, so it cannot also use atomic()",
        two_aliases: "with another database alias",
        sqlite: '"sqlite" is sqlite',
        unknown: "aliases in DATABASES, not 'replica'",
        rolls_back: "set_rollback()",
    }
    found = await complaints(app, **{body.__name__: body for body in expected})

    for body, words in expected.items():
        assert words in found[body.__name__]
