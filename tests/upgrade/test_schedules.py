"""A release's node knows nothing of pauses, or of schedules that are set at run time."""

import pytest

from stepwell import App, NewJob
from tests.support.nodes import NodeProcess
from tests.support.sql import Sql
from tests.support.waiting import until

pytestmark = pytest.mark.slow

PROGRAM = """
from stepwell import App, NewJob

app = App(poll=0.1)
app.worker(name="unused")(lambda job: None)
for name in "shared", "paused", "same", "changed":
    app.cron("* * * * * *", NewJob.named(name), missed="backfill", backfill=1000)
"""


async def test_it_shares_entries_obeys_pauses_and_harms_no_schedule(
    release, idle, databases, tmp_path
):
    (tmp_path / "old_app.py").write_text(PROGRAM)
    with Sql(databases.copy(idle.url), "stepwell") as sql:
        sql("""
            insert into cron_entries (name, expression, zone, next_at) values
                ('shared', '* * * * * *', 'UTC', date_trunc('second', now()) - interval '5 s'),
                ('paused', '* * * * * *', 'UTC', date_trunc('second', now()) - interval '5 s'),
                ('dropped', '@daily', 'UTC', '2020-01-01')
        """)
        first = sql.value("select next_at from cron_entries where name = 'shared'")
        app = App(sql.url, poll=0.1)
        await app.migrate()
        await app.schedules.pause("paused")
        for name, expression in ("same", "* * * * * *"), ("changed", "@yearly"), ("old", "@daily"):
            await app.schedules.set(name, expression, NewJob.named("stored"))
        sql("update cron_entries set next_at = '2020-01-01' where name = 'old'")
        # Its leader forgets abandoned entries only once some node has run for a while.
        sql("""
            insert into nodes (id, name, queues, workers, lease, started_at, expires_at)
            values (1, 'idle', '{}', '{}', '1 hour', '2020-01-01', now() + interval '1 hour')
        """)
        schedules = "select * from cron_entries where job is not null order by name"
        before = sql(schedules)

        command = release.command("-m", "stepwell", "worker", "old_app:app")
        environment = release.environment(sql.url)
        environment["PYTHONPATH"] += f":{tmp_path}"
        old = NodeProcess(command, environment, tmp_path / "old.log", sql)
        try:
            await until(lambda: not sql("select from cron_entries where name = 'dropped'"), 60)
            await until(
                lambda: all(f"entry {name} will" in old.log for name in ("same", "changed"))
            )
            assert sql(schedules) == before
            assert sql.column("select distinct worker from jobs") == ["shared"]

            app.cron("* * * * * *", NewJob.named("shared"), missed="backfill", backfill=1000)
            ticks = "select due_at from jobs where worker = 'shared' order by due_at"
            alone = len(sql(ticks))
            async with app.running():
                await until(lambda: len(sql(ticks)) >= alone + 2)
        finally:
            old.kill()
            print(old.log)
        seconds = [(tick - first).total_seconds() for tick in sql.column(ticks)]
        assert seconds == list(range(len(seconds)))
