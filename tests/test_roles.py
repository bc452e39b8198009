"""A role that owns nothing, with the rights that the manual lists."""

import logging

import pytest
from psycopg.conninfo import make_conninfo

from stepwell import App, Job, NewJob, Next
from stepwell.agents import Agent
from stepwell.testing import ScriptedModel
from stepwell.web.reads import related_jobs
from tests.support.sql import Sql
from tests.support.waiting import until

pytestmark = pytest.mark.superuser


@pytest.fixture
def guest_url(url, schema, sql):
    role = f"guest_{sql.value('select current_database()')}"
    sql(f"""
        create role {role} login;
        grant usage on schema {schema} to {role};
        grant usage on all sequences in schema {schema} to {role};
        grant select, insert, update, delete on all tables in schema {schema} to {role}
    """)
    return make_conninfo(url, user=role)


async def test_it_enqueues_and_runs_jobs_and_agents(guest_url, schema, sql, caplog):
    app = App(guest_url, schema=schema)
    agent = Agent(app, "greeter", model=ScriptedModel(lambda messages: "Hello."))
    Agent(app, "asker", model=ScriptedModel(lambda messages: "Yes?"), context=int)

    @app.worker(name="add")
    async def add(job: Job, n: int):
        return n + 1

    with Sql(guest_url, schema) as guest:
        from_sql = guest.value("""select enqueue('add', '{"n": 1}')""")
    async with app.running():
        unique = await app.enqueue(add.new(2).options(unique="once", sequence="line"))
        ended = [await app.jobs.wait(each, 30) for each in (from_sql, unique.id)]
        answer = await (await agent.start("Hi.")).result(timeout=30)
        with Sql(guest_url, schema) as guest:
            conversation = guest.value(
                "select conversation_id from start_conversation('asker', 'Hi.', 7)"
            )
            guest("select send_message(%s, 'Again.')", conversation)
            outputs = "select output from agent_runs where agent = 'asker'"
            await until(lambda: guest.column(outputs) == ["Yes?", "Yes?"])
        await until(lambda: sql("select from history_partitions"))

    assert ([job.result for job in ended], answer.output) == ([2, 3], "Hello.")
    assert [each.message for each in caplog.records if each.levelno >= logging.WARNING] == []


async def test_it_changes_jobs_by_filter_and_finds_their_successors(guest_url, schema):
    app = App(guest_url, schema=schema)

    @app.worker
    async def parent(job: Job):
        return Next(NewJob.named("child"))

    async with app.running():
        ended = await app.jobs.wait((await parent.enqueue()).id, 30)
    assert len(await app._core.database.run(related_jobs.successors(ended))) == 1
    for change in (app.jobs.cancel_many, app.jobs.retry_many, app.jobs.delete_many):
        assert await change(worker="child") == 1
