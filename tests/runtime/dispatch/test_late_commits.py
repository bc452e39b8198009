import pytest

from tests.support.waiting import until


@pytest.mark.slow
async def test_a_job_that_commits_behind_thousands_starts_without_a_poll(fleet, sql):
    sql("""
        create or replace function sweep(p_queue text, p_cursors jsonb, p_claimant jsonb)
        returns table (level integer, at bigint, job_id bigint)
        language sql as 'select 0, 0::bigint, 0::bigint where false'
    """)
    async with fleet.running(polling=False):
        with sql.connect() as conn:
            conn.execute("select enqueue('echo')")
            fleet.enqueue("echo", 2000)
            await until(lambda: sql.states() == {"completed": 2000})
        await until(lambda: sql.states() == {"completed": 2001})
