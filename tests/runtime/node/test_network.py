"""Replies that are lost, requests that come late, and packets that vanish."""

from contextlib import contextmanager

import pytest

from tests.support.waiting import until

CLAIM = ("exchange(", '"free":')
FINISH = ("exchange(", '"kind":"completed"')


@contextmanager
def holding_up_the_search_for_orphans(sql):
    """Yields a test for whether a search has been waiting for so many seconds.

    A lock on `live_jobs` would not do: other services would then fill the pool before the rescuer.
    """
    sql(
        "alter function orphans rename to search;"
        "create function orphans(integer) returns table (job_token bigint, claim json) language sql"
        " begin atomic select pg_advisory_xact_lock(1); select * from search($1); end;"
        "select pg_advisory_lock(1)"
    )
    waiting = "select from pg_locks where (locktype, objid) = ('advisory', 1) and waitstart < now()"
    try:
        yield lambda seconds=0: sql(f"{waiting} - %s::interval", f"{seconds} s")
    finally:
        sql("select pg_advisory_unlock_all()")


async def test_a_claim_whose_reply_is_lost_spends_no_attempt(fleet, proxy, sql):
    fleet.enqueue("echo", 5)
    trap = proxy.swallow_reply(*CLAIM)

    async with fleet.running(url=proxy.url):
        await until(lambda: sql.states() == {"completed": 5})

    assert trap.answered
    assert sql("select distinct attempt, errors from jobs") == [(1, [])]


async def test_a_finish_whose_reply_is_lost_is_recorded_once(fleet, proxy, sql):
    jobs = fleet.enqueue("gated", 5)
    trap = proxy.swallow_reply(*FINISH)
    fleet.board.open()

    async with fleet.running(url=proxy.url):
        await until(lambda: sql.states() == {"completed": 10})

    assert trap.answered
    assert sorted(fleet.board.notes("started")) == jobs
    assert sorted(sql.column("select result from jobs where worker = 'echo'")) == jobs


@pytest.mark.parametrize("worker", ["writes", "writes_plain"])
async def test_a_transaction_whose_commit_goes_unanswered_is_not_repeated(
    fleet, proxy, sql, worker
):
    (job,) = fleet.enqueue(worker)
    async with fleet.running(url=proxy.url, grace=30):
        await until(lambda: fleet.board.notes("wrote"))
        trap = proxy.swallow_reply("commit; ")
        fleet.board.open()

    assert trap.answered
    assert sql("select state, attempt from jobs") == [("completed", 1)]
    assert sql("select * from written") == [(job, 1)]


async def test_a_claim_that_commits_long_after_it_was_given_up_is_released(fleet, proxy, sql):
    trap = proxy.hold_request(*CLAIM)
    async with fleet.running(url=proxy.url, queues={"default": 1}):
        # The node has recovered, looked for the claim, and filled its only slot.
        fleet.enqueue("gated_plain")
        await until(lambda: fleet.board.notes("started"))
        (late,) = fleet.enqueue("echo")

        trap.deliver()
        await until(lambda: trap.answered)
        assert sql.value("select started_at is not null from jobs where id = %s", late)
        fleet.board.open()
        await until(lambda: sql.states() == {"completed": 2})

    assert sql("select distinct attempt, errors from jobs") == [(1, [])]


async def test_a_claim_that_commits_after_its_node_has_left_is_rescued(fleet, proxy, sql):
    trap = proxy.hold_request(*CLAIM)
    async with fleet.running(url=proxy.url):
        await until(lambda: trap.sprung)
    fleet.enqueue("echo")
    trap.deliver()
    await until(lambda: sql.states() == {"executing": 1})

    async with fleet.running():
        await until(lambda: sql.states() == {"completed": 1})


@pytest.mark.slow
@pytest.mark.timeout(240)
async def test_every_loop_resumes_after_packets_have_vanished_for_a_minute(fleet, proxy, sql):
    fleet.enqueue("gated")
    (cancelled,) = fleet.enqueue("hangs_once")
    async with fleet.running(url=proxy.url, lease=1, queues={"default": 2}) as node:
        await until(lambda: sql.states() == {"executing": 2} and node.is_leader)
        registration = sql("select id from nodes")
        # So that the silence begins in the midst of a rescuer's scan.
        with holding_up_the_search_for_orphans(sql) as has_waited:
            await until(has_waited)
            proxy.go_silent()
        fleet.board.open()
        sql("select cancel_jobs(array[%s::bigint], true)", cancelled)
        await until(lambda: sql.value("select expires_at + '1 min' < now() from nodes"), timeout=90)
        assert not node.is_leader
        proxy.resume()

        await until(lambda: sql.states() == {"completed": 2, "cancelled": 1})
        await until(lambda: node.is_leader)
        await until(lambda: any(b"listen" in each.sent for each in proxy.links if not each.silent))
        fleet.enqueue("hangs_once", 2)  # Both slots are free.
        await until(lambda: sql.states().get("executing") == 2)
        sql("update live_jobs set node = -1")  # And the rescuer is back.
        await until(lambda: sql.states() == {"completed": 4, "cancelled": 1})
        assert sql("select id from nodes") == registration


def register_a_neighbour(sql, lease):
    sql(
        "insert into nodes (id, name, queues, workers, lease, expires_at)"
        " values (1, 'neighbour', '{}', '{}', %s, 'infinity')",
        f"{lease} s",
    )


@pytest.mark.slow
async def test_after_an_outage_the_rescuer_gives_everyone_one_lease(fleet, proxy, sql):
    register_a_neighbour(sql, lease=2)
    async with fleet.running(url=proxy.url, lease=1) as node:
        await until(lambda: node.is_leader)
        proxy.refuse()
        await until(lambda: sql.value("select min(expires_at) < now() from nodes"))
        resumed = sql.value("update nodes set expires_at = now() where id = 1 returning now()")
        proxy.resume()

        await until(lambda: not sql("select from nodes where id = 1"))
        assert (sql.value("select now()") - resumed).total_seconds() >= 2


async def test_a_verdict_that_is_held_up_by_an_outage_expires_nobody(fleet, proxy, sql):
    register_a_neighbour(sql, lease=1)
    trap = proxy.hold_request("expire_nodes")
    async with fleet.running(url=proxy.url, lease=1):
        sql("update nodes set expires_at = now() where id = 1")
        await until(lambda: trap.sprung)
        proxy.refuse()
        await until(lambda: sql.value("select max(expires_at) < now() from nodes"))

        trap.deliver()
        await until(lambda: trap.answered)

        assert sql("select from nodes where id <> 1")
        proxy.resume()


@pytest.mark.slow
async def test_one_slow_answer_does_not_put_off_the_search_for_orphans(fleet, sql):
    async with fleet.running():
        with holding_up_the_search_for_orphans(sql) as has_waited:
            await until(lambda: has_waited(1))
        # The lock comes free when the slow search has ended, so that it finds nothing.
        sql("select pg_advisory_xact_lock(1)")
        sql("select enqueue('echo'); update live_jobs set node = -1, token = 1")

        await until(lambda: sql.states() == {"completed": 1})
