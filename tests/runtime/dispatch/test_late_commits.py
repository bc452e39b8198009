import pytest

from tests.support.waiting import until


@pytest.mark.slow
@pytest.mark.usefixtures("no_sweep")
async def test_a_job_that_commits_behind_thousands_starts_without_a_poll(fleet, sql):
    async with fleet.running(polling=False):
        with sql.connect() as conn:
            conn.execute("select enqueue('echo')")
            fleet.enqueue("echo", 2000)
            await until(lambda: sql.states() == {"completed": 2000})
        await until(lambda: sql.states() == {"completed": 2001})
