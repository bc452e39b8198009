"""What runs leave behind: in storage, in the log and in memory."""

import gc
import secrets

import pytest

from stepwell import App, Job
from stepwell.agents import Agent, Reply, ToolCall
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


async def test_a_finished_run_leaves_no_job_for_the_garbage_collector(app):
    agent = Agent(app, "frugal", model=ScriptedModel(calling(("count", {})), stream=True))

    def jobs_in_memory():
        return sum(
            type(each) is Job and each.worker.startswith("frugal.") for each in gc.get_objects()
        )

    @agent.tool
    async def count() -> int:
        return jobs_in_memory()

    gc.disable()
    try:
        async with app.running():
            result = await (await agent.start("Count.")).result(30)
        assert int(result.output) >= 1
        assert jobs_in_memory() == 0
    finally:
        gc.enable()
