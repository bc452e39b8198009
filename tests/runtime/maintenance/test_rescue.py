"""A living node keeps its jobs, and a dead node's run elsewhere."""

import asyncio
import time

import pytest

from stepwell import App
from stepwell.runtime.app import core_of
from stepwell.runtime.node.heartbeat import EXIT_STALLED
from tests.runtime.fleet import QUICK
from tests.support.waiting import until


async def five_leases_pass(sql, lease):
    began = sql.value("select now()")
    await until(lambda: (sql.value("select now()") - began).total_seconds() > 5 * lease)


@pytest.mark.slow
async def test_jobs_stay_with_their_node_through_a_drain_and_a_blocked_event_loop(fleet, sql):
    draining = fleet.process(lease=1.5, grace=60)
    jobs = fleet.enqueue("gated") + fleet.enqueue("gated_plain")
    await until(lambda: len(fleet.board.notes("started")) == 2)
    draining.terminate()
    blocked = fleet.process(lease=1.5)
    await until(lambda: "is stopping" in draining.log)
    jobs += fleet.enqueue("gated_blocking")
    await until(lambda: len(fleet.board.notes("started")) == 3)

    async with fleet.running():
        await five_leases_pass(sql, 1.5)
        fleet.board.open()
        await until(lambda: sql.states() == {"completed": 4})

    assert sorted(fleet.board.notes("started")) == jobs
    assert draining.wait() == 0
    assert blocked.alive


@pytest.mark.slow
async def test_thousands_of_jobs_come_back_from_a_killed_node(fleet, sql):
    fleet.enqueue("hangs_once", 3000)
    node = fleet.process(lease=1, queues={"default": 3000})
    await until(lambda: sql.states() == {"executing": 3000})
    node.kill()

    async with fleet.running(queues={"default": 500}):
        await until(lambda: sql.states() == {"completed": 3000})

    assert sql("select distinct attempt, errors -> 0 ->> 'type' from jobs") == [(2, "Rescued")]
    assert sql("select * from nodes") == []


@pytest.mark.slow
async def test_a_job_that_kills_each_node_is_discarded_and_its_neighbours_are_not(fleet, sql):
    (killer,) = fleet.enqueue("kills")
    fleet.enqueue("gated_plain", 4)
    fleet.board.open()

    for _ in range(5):
        assert fleet.process(lease=0.5, wait=False).wait() == -9
    async with fleet.running():
        await until(lambda: sql.states() == {"discarded": 1, "completed": 4})

    assert sql("select id, attempt from jobs where state = 'discarded'") == [(killer, 5)]


@pytest.mark.slow
async def test_a_leader_whose_loop_always_lags_still_expires_a_dead_node(fleet, sql):
    async def lag():
        while True:
            time.sleep(0.25)  # A round trip takes several of these, and so more than a beat.
            await asyncio.sleep(0)

    async with fleet.running(lease=3) as node:
        await until(lambda: node.is_leader)
        lagging = asyncio.create_task(lag())
        sql(
            "insert into nodes (id, name, queues, workers, lease, expires_at)"
            " values (1, 'dead', '{}', '{}', '1 s', now() + '1 s')"
        )
        try:
            await until(lambda: not sql("select from nodes where id = 1"))
        finally:
            lagging.cancel()


@pytest.mark.slow
async def test_a_node_whose_loop_stalls_exits_and_shows_where(fleet, sql):
    fleet.enqueue("gated_blocking")
    node = fleet.process(lease=1, stall_limit=1, wait=False)

    assert node.wait() == EXIT_STALLED
    assert "stall_limit" in node.log
    assert "gated_blocking" in node.log
    fleet.board.open()
    async with fleet.running():
        await until(lambda: sql.states() == {"completed": 1})


@pytest.mark.slow
async def test_a_node_that_was_frozen_whole_has_not_stalled(fleet, sql):
    node = fleet.process(lease=2, stall_limit=1.5)
    node.freeze()
    await until(lambda: sql.value("select expires_at < now() from nodes"))
    node.thaw()
    await until(lambda: sql.value("select expires_at > now() + lease * 0.9 from nodes"))

    node.terminate()
    assert node.wait() == 0


@pytest.mark.slow
async def test_by_default_a_killed_leaders_job_runs_elsewhere_within_20_seconds(fleet, sql):
    defaults = {name: getattr(core_of(App()).database.settings, name) for name in QUICK}
    leader = fleet.process(**defaults)
    (job,) = fleet.enqueue("gated")
    await until(lambda: fleet.board.notes("started") and sql("select * from leader"))
    fleet.process(**defaults)
    renewed = sql.value("select expires_at from nodes where id = %s", leader.registration)
    await until(lambda: not sql("select from nodes where expires_at = %s", renewed))

    leader.kill()  # At the worst time: it has just renewed its lease.
    killed = time.monotonic()
    await until(lambda: fleet.board.notes("started") == [job, job])

    assert time.monotonic() - killed < 20
