"""What a trial leaves alone in the database and the process that it shares with a deployed app."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepwell import Queue
from stepwell.agents import Conversations, ModelError, ToolListing
from tests.agents.trials.shop import as_stored, define, store_turns
from tests.support.dump import tables_holding
from tests.support.waiting import until, until_sync

ABANDON = """
    update live_jobs set node = 1, token = 1, attempt = 1, started_at = now()
    where id = (select min(id) from live_jobs where worker like %s)
"""


async def test_the_trials_own_node_rescues_its_jobs_and_does_nothing_else(make_app, sql):
    async def script(messages):
        seen.add(sql.value("select count(*) from leader"))
        return as_stored(messages)

    deployed = make_app(queues={"agents": Queue(10, global_limit=1)})
    edited, seen = make_app(), set()
    bill = deployed.worker(name="bill")(lambda job: None)
    await store_turns(define(deployed, "support", as_stored), "a")
    await deployed.schedules.set("billing", "0 0 1 1 *", bill.new())
    sql("update cron_entries set next_at = now() - interval '1 s' where name = 'billing'")
    await bill.enqueue()
    sql(ABANDON, "bill")

    trial = await define(edited, "support", script).try_on(compare=str.__eq__)
    sql(ABANDON, "%.trial.%")
    assert (await trial.report(timeout=30)).same == 2
    assert sql("select declared from queues where name = 'agents'") == [({"global_limit": 1},)]
    assert sql("select worker, node from live_jobs") == [("bill", 1)]
    assert seen == {0}


async def test_a_toolset_stays_open_for_the_apps_own_node(app):
    class Files:
        name, closed = "files", 0

        async def listing(self, ctx):
            return ToolListing([])

        async def call(self, ctx, tool, arguments):
            raise AssertionError

        async def close(self):
            self.closed += 1

    await store_turns(support := define(app, "support", as_stored), "a")
    support.tools_from(files := Files())
    async with app.running():
        assert (await (await support.try_on(compare=str.__eq__)).report(timeout=30)).same == 2
        assert files.closed == 0
    assert files.closed == 1


async def test_a_run_does_not_wait_for_a_trial_of_its_turns(app, sql):
    async def script(messages):
        return as_stored(messages) if len(messages) == 1 else await asyncio.Event().wait()

    support = define(app, "support", script)
    async with app.running():
        run = await support.start("a")
        await until(lambda: sql("select from live_jobs where worker = 'support.turn'"))
        trial = await support.try_on(compare=str.__eq__)
        assert "trial" not in sql.value("select run_waits(%s, 10)", run.id)
        await run.cancel()
    assert (await trial.progress()).pending == 1


async def test_a_report_names_the_paused_queue_that_it_waits_for(app):
    await store_turns(support := define(app, "support", as_stored), "a")
    await app.queues.pause("agents")
    with pytest.raises(TimeoutError, match=r'2 turns left .* the queue "agents" is paused'):
        await (await support.try_on()).report(timeout=0.01)


async def test_a_report_names_the_rate_limit_that_it_waits_for(app, sql):
    def limited(messages):
        raise ModelError("slow down", status=429, retryable=True, retry_after=60)

    await store_turns(define(app, "support", as_stored), "a")
    candidate = define(app, "candidate", limited)
    async with app.running():
        trial = await candidate.try_on("support")
        await until(lambda: sql("select from live_jobs where run_at > now()"))
        with pytest.raises(TimeoutError, match=r"2 turns left .* wait for a rate limit"):
            await trial.report(timeout=0)


def test_a_trial_that_begins_during_an_erasure_keeps_no_job_of_it(app, sql):
    asyncio.run(store_turns(support := define(app, "support", as_stored), ["secret", "kept"]))
    with sql.connect() as conn, ThreadPoolExecutor() as threads:
        conn.execute("select from messages where conversation_id = 'secret' for update")
        deleting = threads.submit(Conversations(app).delete_sync, "secret")
        until_sync(lambda: sql("select from pg_locks where not granted"))
        trial = support.try_on_sync()
        conn.rollback()
        deleting.result()
    assert tables_holding(sql, "secret") == set()
    assert trial.report_sync(30).turns == 2


def test_two_erasures_do_not_deadlock_on_a_trial_that_begins_between_them(app, sql):
    def waits_for(conn):
        blocked = "select from pg_stat_activity where %s = any(pg_blocking_pids(pid))"
        return sql(blocked, conn.info.backend_pid)

    def erase(conversation_id):
        with sql.connect() as conn:  # The pool would hide a deadlock, by trying again.
            conn.execute("select delete_conversation(%s, false)", [conversation_id])

    asyncio.run(store_turns(support := define(app, "support", as_stored), "ab"))
    trial = support.try_on_sync()
    first = trial.turns_sync()[0].conversation_id
    [second] = {"a", "b"} - {first}
    trial.delete_sync()
    with ThreadPoolExecutor() as threads, sql.connect() as gate, sql.connect() as other:
        gate.execute("select lock_conversation(%s)", [second])
        erasing = threads.submit(erase, second)
        until_sync(lambda: waits_for(gate))
        support.try_on_sync(concurrency=1)
        other.execute("select lock_for_erasure(%s)", [first])
        gate.rollback()
        until_sync(lambda: waits_for(other))
        other.execute("select delete_conversation(%s, false)", [first])
        other.commit()
        erasing.result()
    assert sql("select from live_jobs") == sql("select from sequences") == []
