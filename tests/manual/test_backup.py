"""The commands under "Restoring a backup", on a database that is in the middle of its work."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from stepwell import App, Job, Queue, Workflow
from stepwell.agents import Agent, Reply, ToolCall
from stepwell.runtime.dispatch.sweeper import Sweeper
from stepwell.runtime.embedded.account import SystemUser
from stepwell.runtime.embedded.programs import find_programs
from stepwell.testing import ScriptedModel
from tests.manual.pages import DOCS, samples
from tests.support.postgres import private_cluster
from tests.support.sql import Sql
from tests.support.waiting import until

UNDER_WAY = {"executing": 1, "available": 3, "waiting": 3, "completed": 1}
BURN_TRANSACTION_IDS = """
    do $$ begin for i in 1..20000 loop perform pg_current_xact_id(); commit; end loop; end $$
"""


class Shop:
    """Each job writes its name in its transaction, and then waits until the shop is open."""

    def __init__(self, url):
        self.app = App(url, lease=2, queues={"default": Queue(global_limit=1)})
        self.open = asyncio.Event()
        self.agent = Agent(self.app, "support", model=ScriptedModel(self.script))

        @self.app.worker
        async def write(job: Job, name: str) -> None:
            await (await job.transaction()).execute("insert into public.done values (%s)", [name])
            await self.open.wait()

        @self.agent.tool(approval=True)
        async def refund() -> str:
            return "refunded"

        self.write = write

    @staticmethod
    def script(messages):
        last = messages[-1]
        return Reply(tool_calls=[ToolCall("refund", {})]) if last.role == "user" else last.text


@pytest.fixture
def new_url():
    with private_cluster(fsync="off") as cluster:
        with Sql(cluster.url, "public") as server:
            server("create role heir login")
            server("create database restored owner heir")
        yield cluster.url.replace("/postgres?", "/restored?").replace("user=postgres", "user=heir")


@pytest.fixture
def shell(url, new_url, tmp_path):
    programs = find_programs(tmp_path, SystemUser.for_server())
    path = os.pathsep.join([str(programs), str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "DATABASE_URL": url, "NEW_DATABASE_URL": new_url}

    async def run(sample):
        command = ["sh", "-ec", sample.code]
        await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, env=env, check=True)

    return run


@pytest.fixture
def one_sweep(monkeypatch):
    """After a node's first sweep, only a wake-up can show it a job behind its cursor."""
    sweep = Sweeper.sweep

    async def once(self):
        return await sweep(self) + 3600

    monkeypatch.setattr(Sweeper, "sweep", once)


async def test_work_goes_on_in_a_cluster_with_lower_transaction_ids(url, new_url, shell, one_sweep):
    page = samples(DOCS / "operations.md", "sh")
    dump, restore = [each for each in page if each.heading == "Restoring a backup"]

    old = Shop(url)
    await old.app.migrate()
    with Sql(url, "stepwell") as sql:
        sql("create table public.done (name text, position serial)")
        sql(BURN_TRANSACTION_IDS)
        async with old.app.running():
            run = await old.agent.start("Refund it.")
            (approval,) = await until(old.agent.approvals)
            running = await old.write.enqueue("running")
            await until(lambda: sql.value("select node from live_jobs where id = %s", running.id))
            flow = Workflow("flow")
            flow.add("first", old.write.new("flow 1"))
            flow.add("second", old.write.new("flow 2"), after="first")
            await old.app.workflows.enqueue(flow)
            in_order = [old.write.new(f"turn {n}").options(sequence="turns") for n in (1, 2)]
            await old.app.enqueue_many([*in_order, old.write.new("unique").options(unique="key")])
            await until(lambda: sql.states() == UNDER_WAY)
            await shell(dump)
            old.open.set()

    await shell(restore)

    new = Shop(new_url)
    new.open.set()
    with Sql(new_url, "stepwell") as sql, psycopg.connect(new_url) as late:
        assert sql.value("select bool_and(xid > pg_current_xact_id()) from wakeups")
        assert sql.states() == UNDER_WAY
        assert (await new.app.enqueue(new.write.new("twin").options(unique="key"))).duplicate
        behind_the_cursor = new.app.enqueue_sync(new.write.new("late"), conn=late)

        async with new.app.running():
            assert await new.agent.approve(approval.id) == "applied"
            assert (await new.agent.run(run.id).result(timeout=60)).output == "refunded"
            await until(lambda: set(sql.states()) == {"completed"}, timeout=60)
            late.commit()
            await new.app.jobs.wait(behind_the_cursor.id, timeout=60)

        done = sql.column("select name from public.done order by position")
    assert sorted(done) == ["flow 1", "flow 2", "late", "running", "turn 1", "turn 2", "unique"]
    assert done.index("flow 1") < done.index("flow 2")
    assert done.index("turn 1") < done.index("turn 2")
