"""A history that is too large to index during a migration gets its indexes from the leader."""

import psycopg
import pytest

from stepwell import App, Job
from stepwell.runtime.doctor.examination import examine
from tests.support.history import add_history
from tests.support.sql import Sql
from tests.support.waiting import until
from tests.upgrade.catalog import catalog, differences

INDEX_FILES = """
    select relfilenode from pg_index join pg_class on oid = indexrelid
    where indrelid = 'finished_jobs_default'::regclass
"""


@pytest.mark.slow
async def test_the_key_is_built_while_jobs_finish(idle, fresh, databases):
    url = databases.copy(idle.url)
    app = App(url)

    @app.worker
    async def quick(job: Job): ...

    async def keyed():
        await app.jobs.wait((await quick.enqueue()).id, 30)
        return not sql("table unkeyed_partitions union all table partitions_without_subjects")

    async def findings():
        return next(check.findings for check in await examine(app) if check.name == "history")

    with Sql(url, "stepwell") as sql:
        sql("select attach_partition()")
        add_history(sql, 300_000, "1 day")
        before = sql.column(INDEX_FILES)
        await app.migrate()
        assert sql.column(INDEX_FILES) == before
        sql("select attach_partition(), key_history()")
        # A build that fails leaves an invalid index, as one that is interrupted does.
        with pytest.raises(psycopg.errors.UniqueViolation):
            sql(
                "create unique index concurrently finished_jobs_default_pkey"
                " on finished_jobs_default (state)"
            )
        sql("create publication history for table finished_jobs")
        assert "no primary key yet" in (await findings())[0].problem

        async with app.running():
            await until(keyed, timeout=90)
        assert await findings() == []
        sql("drop publication history")
        assert sql.states()["discarded"] == 300_000
    assert differences(catalog(url), fresh.catalog) == {}
