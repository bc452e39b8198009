"""What runs leave behind: in storage, in the log and in memory."""

import gc
import secrets
import weakref
from collections import OrderedDict

import pytest

from stepwell import App, Job
from stepwell.agents import Agent, Reply, ToolCall
from stepwell.agents.steps.state import StepState
from stepwell.testing import ScriptedModel
from tests.agents.scripts import calling
from tests.support.postgres import private_cluster
from tests.support.sql import Sql

TURNS = 200
WRITTEN = """
select (select sum(pg_column_size(row.*)) from messages row)
       + (select sum(pg_column_size(row.*)) from runs row)
       + (select sum(pg_column_size(row.*)) from jobs row),
       (select sum(pg_total_relation_size(oid)) from pg_class
        where relnamespace = current_schema()::regnamespace and relkind = 'r'),
       pg_current_wal_insert_lsn() - '0/0'
"""


@pytest.mark.slow
async def test_storage_and_wal_grow_linearly_over_200_turns(served):
    marks = []

    def script(messages):
        turn = len(messages) // 2
        if turn % (TURNS // 2) == 0:
            marks.append(sql(WRITTEN)[0])
        return "Done." if turn == TURNS else Reply("Hm.", [ToolCall("fetch", {"page": turn})])

    # Its own server, since WAL is counted for all of one. Page images would come at checkpoints.
    with (
        private_cluster(fsync="off", autovacuum="off", full_page_writes="off") as cluster,
        Sql(cluster.url, "stepwell") as sql,
    ):
        app = App(cluster.url)
        agent = Agent(app, "reader", model=served(script), max_turns=TURNS + 1)

        @agent.tool
        async def fetch(page: int) -> str:
            return secrets.token_hex(500)  # Random, or compression would hide a copied history.

        await app.migrate()
        # Attaching partitions is a cost of the first seconds, and not of turns.
        while sql.value("select attach_partition()"):
            pass
        async with app.running():
            assert (await (await agent.start("Read on.")).result(120)).turns == TURNS + 1

    # Were the transcript copied by each turn, the second half would take three times the first.
    for start, middle, end in zip(*marks, strict=True):
        assert 0 < end - middle < 1.5 * float(middle - start)
        assert (end - start) / TURNS < 20_000


@pytest.fixture
def _no_collector():
    gc.disable()
    yield
    gc.enable()


def in_memory(kind):
    return [each for each in gc.get_objects() if type(each) is kind]


@pytest.mark.usefixtures("_no_collector")
async def test_a_stage_goes_with_its_worker_and_a_job_with_its_commit(app):
    agent = Agent(app, "frugal", model=ScriptedModel(calling(("look", {})), stream=True))
    stages_left = []

    def jobs():
        return sum(job.worker.startswith("frugal.") for job in in_memory(Job))

    def stages():
        return sum(step.agent.name == "frugal" for step in in_memory(StepState))

    @agent.tool
    async def look() -> bool:
        return jobs() > 0 and stages() > 0

    @app.around_run
    async def count_stages(job, call_next):
        value = await call_next()
        stages_left.append(stages())
        return value

    async with app.running():
        assert (await (await agent.start("Look.")).result(30)).output == "true"
    assert (stages_left, jobs()) == ([0, 0, 0], 0)


@pytest.mark.usefixtures("_no_collector")
async def test_an_attached_payload_is_not_kept_until_the_commit(app, sql):
    sql("create function ignore(jsonb) returns jsonb language sql return null::jsonb")
    at_commit = []

    @app.worker
    async def attaching(job: Job) -> None:
        payload = OrderedDict(text="long")
        kept = weakref.ref(payload)
        job.attach("ignore", payload, lambda _: at_commit.append(kept()))

    async with app.running():
        await app.jobs.wait((await app.enqueue(attaching.new())).id, 30)
    assert at_commit == [None]
