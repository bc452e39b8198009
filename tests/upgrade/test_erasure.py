"""Conversations that a release stored are erased as wholly as today's."""

import pytest

from stepwell import App
from stepwell.agents import Agent, Conversations
from stepwell.testing import ScriptedModel
from tests.agents.scripts import echo
from tests.support.dump import tables_holding
from tests.support.history import add_history
from tests.support.sql import Sql
from tests.support.waiting import until

BEGUN_BY_USERS = "select conversation_id from runs group by 1 having count(parent_run) = 0"


@pytest.mark.parametrize(
    "history",
    ["small", *(pytest.param(each, marks=pytest.mark.slow) for each in ("large", "linked"))],
)
async def test_a_releases_conversations_leave_nothing_behind(populated, databases, history):
    url = databases.copy(populated.url)
    app = App(url)
    with Sql(url, "stepwell") as sql:
        runs = sql.column("select id from runs")
        holders = {table for run in runs for table in tables_holding(sql, run)}
        assert {"live_jobs", "finished_jobs"} <= holders
        if history != "small":
            add_history(sql, 25_000, "1 day")
        await app.migrate()
        assert bool(sql("select from unlinked_history")) == (history != "small")
        if history == "linked":
            Agent(app, "newcomer", model=ScriptedModel(echo), queue="new")
            async with app.running(["new"]):
                await until(lambda: not sql("select from unlinked_history"))

        for conversation in sql.column(BEGUN_BY_USERS):
            await Conversations(app).delete(conversation)
        assert [run for run in runs if tables_holding(sql, run)] == []
        assert sql("select from setups") == []
