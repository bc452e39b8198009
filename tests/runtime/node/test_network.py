"""Replies that are lost, requests that come late, and packets that vanish."""

import pytest

from tests.support.waiting import until

CLAIM = ("exchange(", '"free":')
FINISH = ("exchange(", '"kind":"completed"')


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
        with sql.connect() as blocker:
            blocker.execute("lock table live_jobs")
            scanning = "select from pg_stat_activity where wait_event = 'relation' and query ~ %s"
            await until(lambda: sql(scanning, "orphans"))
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
    stalled = (
        "select from pg_stat_activity where wait_event = 'relation' and query ~ 'orphans'"
        " and query_start < now() - interval '1 s'"
    )
    async with fleet.running():
        with sql.connect() as blocker:
            blocker.execute("lock table live_jobs")
            await until(lambda: sql(stalled))
        await until(lambda: not sql("select from pg_locks where relation = 'live_jobs'::regclass"))
        sql("select enqueue('echo'); update live_jobs set node = -1, token = 1")

        await until(lambda: sql.states() == {"completed": 1})
