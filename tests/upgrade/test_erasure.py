"""Conversations that a release stored are erased as wholly as today's."""

from stepwell import App
from stepwell.agents import Conversations
from tests.support.dump import tables_holding
from tests.support.sql import Sql


def test_a_releases_conversations_leave_nothing_behind(populated, databases):
    url = databases.copy(populated.url)
    app = App(url)
    with Sql(url, "stepwell") as sql:
        runs = sql.column("select id from runs")
        begun = sql.column(
            "select conversation_id from runs group by 1 having count(parent_run) = 0"
        )
        assert {"live_jobs", "finished_jobs"} <= set().union(
            *(tables_holding(sql, r) for r in runs)
        )
        app.migrate_sync()
        for conversation in begun:
            Conversations(app).delete_sync(conversation)

        assert [run for run in runs if tables_holding(sql, run)] == []
        assert sql("select from setups") == []
