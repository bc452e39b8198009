"""Tasks that a worker leaves behind, and that use its transaction."""

import asyncio

import pytest

from stepwell import ClaimLost, Job
from tests.support.waiting import until

IN_A_TRANSACTION = """
select from pg_stat_activity
where datname = current_database() and (state = 'idle in transaction' or wait_event = 'PgSleep')
"""


@pytest.mark.parametrize("ending", ["raises", "returns"])
async def test_a_statement_that_outlives_its_attempt_only_fails(app, sql, ending):
    strays = []

    @app.worker(max_attempts=1)
    async def leaves(job: Job) -> None:
        conn = await job.transaction()
        own = [asyncio.ensure_future(conn.execute(f"select pg_sleep({n})")) for n in (0, 60, 60)]
        strays.extend(own[1:])
        await own[0]
        await until(lambda: conn.info.transaction_status.name == "ACTIVE")
        assert ending == "returns"

    async with app.running():
        await app.enqueue_many([leaves.new()] * 30)
        await until(lambda: sql.states() == {"discarded": 30})
        errors = await asyncio.gather(*strays, return_exceptions=True)
        await until(lambda: not sql(IN_A_TRANSACTION))

    assert all(isinstance(error, Exception) for error in errors)
    assert sql.column("select distinct errors -> 0 ->> 'type' from jobs") == [
        "AssertionError" if ending == "raises" else "InvalidInput"
    ]


async def test_no_transaction_begins_after_its_attempt(app):
    jobs = []

    @app.worker
    async def keeps(job: Job) -> None:
        jobs.append(job)

    async with app.running():
        await app.jobs.wait((await keeps.enqueue()).id, timeout=30)
        with pytest.raises(ClaimLost, match="has ended"):
            await jobs[0].transaction()
