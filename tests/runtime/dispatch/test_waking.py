"""Notifications only make things sooner. Nothing is lost without them."""

import pytest

from tests.runtime.fleet import holding_up_claims
from tests.support.waiting import until


def listeners(proxy):
    return [link for link in proxy.links if b"LISTEN" in link.received]


async def run_one(fleet, sql):
    (job,) = fleet.enqueue("echo")
    await until(lambda: sql.value("select state from jobs where id = %s", job) == "completed")


@pytest.mark.parametrize("fault", ["killed", pytest.param("silent", marks=pytest.mark.slow)])
async def test_a_broken_listener_subscribes_again_and_misses_nothing(fleet, proxy, sql, fault):
    async with fleet.running(url=proxy.url, polling=False):
        (listener,) = await until(lambda: listeners(proxy))
        await run_one(fleet, sql)
        if fault == "killed":
            listener.drop()
        else:
            listener.silent = True

        await run_one(fleet, sql)  # Announced while nobody listened.
        await until(lambda: len(listeners(proxy)) == 2)
        await run_one(fleet, sql)
        await run_one(fleet, sql)


async def test_polling_finds_jobs_while_the_listener_is_deaf(fleet, proxy, sql):
    async with fleet.running(url=proxy.url, lease=300):
        (listener,) = await until(lambda: listeners(proxy))
        listener.silent = True

        await run_one(fleet, sql)
        await run_one(fleet, sql)

        assert listeners(proxy) == [listener]


async def test_a_wake_up_that_arrives_during_a_claim_is_not_lost(fleet, proxy, sql):
    async with fleet.running(url=proxy.url, polling=False):
        (listener,) = await until(lambda: listeners(proxy))
        await run_one(fleet, sql)
        with holding_up_claims(sql) as claim_is_under_way:
            fleet.enqueue("hangs_once")  # It never ends, so no finish prompts another claim.
            await until(claim_is_under_way)
            sql("select enqueue('echo', at => now() - interval '1 hour')")  # Nor is a timer set.
            await until(lambda: listener.received.count(b"queue default") == 3)
            sent = len(listener.sent)
            await until(lambda: len(listener.sent) > sent)  # It has read what came before.

        await until(lambda: sql.states() == {"completed": 2, "executing": 1})


async def test_a_job_that_was_skipped_while_locked_is_found_again(fleet, sql):
    fleet.enqueue("echo")
    with sql.connect() as locker:
        locker.execute("select from live_jobs for update")
        async with fleet.running():
            fleet.enqueue("echo")
            await until(lambda: sql.states() == {"completed": 1, "available": 1})
            locker.rollback()
            await until(lambda: sql.states() == {"completed": 2})


@pytest.mark.slow
async def test_a_job_announced_while_the_lease_had_lapsed_starts_once_it_is_renewed(fleet, sql):
    async with fleet.running(polling=False, lease=1) as node:
        await until(lambda: node.is_leader)
        fleet.enqueue("gated")
        await until(lambda: fleet.board.notes("started"))
        with sql.connect() as blocker:
            blocker.execute("select from nodes for update")
            await until(lambda: sql.value("select expires_at < now() from nodes"))
            fleet.board.open()
            await until(lambda: sql.states() == {"completed": 1, "available": 1})
            heard = sql.value(
                "select clock_timestamp() + '0.3 s'"
            )  # Its own hint is spent by then.
            await until(lambda: sql.value("select clock_timestamp() > %s", heard))
        await until(lambda: sql.states() == {"completed": 2}, timeout=15)
