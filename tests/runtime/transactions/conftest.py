from contextlib import suppress

import pytest

from stepwell import Job


@pytest.fixture
def configure(sql):
    """Changes a default of the database. Call it before the app connects."""
    database = sql.value("select current_database()")
    return lambda setting, value: sql(f"alter database {database} set {setting} = '{value}'")


@pytest.fixture(params=["read committed", "repeatable read", "serializable"])
def level(request, configure):
    configure("default_transaction_isolation", request.param)
    return request.param


@pytest.fixture
def app(make_app):
    return make_app(poll=0.1, transaction_pool=2, queues={"default": 20})


@pytest.fixture(params=["async", "plain"])
def writer(request, app, schema, sql):
    """Makes a worker that writes its job's id, runs `statements`, and ends as `ending` does."""
    sql("create table written (job bigint unique deferrable initially deferred)")
    write = f"set local search_path = {schema}; insert into written values (%d)"

    def make(*statements, ending=lambda: None, swallow=(), **options):
        async def in_task(job: Job):
            conn = await job.transaction()
            assert await job.transaction() is conn
            for statement in (write % job.id, *statements):
                with suppress(*swallow):
                    await (statement(conn) if callable(statement) else conn.execute(statement))
            return ending()

        def in_thread(job: Job):
            conn = job.transaction_sync()
            assert job.transaction_sync() is conn
            for statement in (write % job.id, *statements):
                with suppress(*swallow):
                    statement(conn) if callable(statement) else conn.execute(statement)
            return ending()

        function = in_task if request.param == "async" else in_thread
        return app.worker(**{"name": "writer", "max_attempts": 1, **options})(function)

    return make
