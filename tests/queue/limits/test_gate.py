"""What passes a queue's limits, and in what order."""

import asyncio

import pytest

from stepwell import NewJob, Rate
from stepwell.queue import nodes
from stepwell.queue.admin import queue_admin
from stepwell.queue.limits import queue_limits
from stepwell.queue.limits.queue_limits import Limits
from tests.queue.limits.claimer import partitions
from tests.support.hand import completed, failed, ids, work

HOUR = 3600


def jobs(keys, **options):
    return [
        work(**options).options(partition=key) if key != "-" else work(**options) for key in keys
    ]


async def test_partitions_take_turns_within_a_priority_even_with_no_limit(hand, make_claimer):
    claimer = make_claimer(1)
    hand.enqueue(*jobs("aaaabb--"), *jobs("z", priority=9), *jobs("aa", priority=0))
    hand.enqueue(*jobs("a", delay=HOUR))
    claimer.poll(claiming=False)
    order = []
    while claims := claimer.poll(claimer.running):
        order += claims
    keys = partitions(order)
    assert keys[:2] + keys[8:] == "aaaaz"
    assert sorted(keys[2:5]) == sorted(keys[5:8]) == ["-", "a", "b"]
    own = ids(each for each in order[2:] if each.partition == "a")
    assert own == sorted(own)


async def test_limits_count_all_nodes_and_spare_jobs_of_no_partition(app, hand, make_claimer):
    await app.queues.set_limits("default", global_limit=7, partition_limit=2)
    first, second = make_claimer(3), make_claimer()
    hand.enqueue(*jobs("a" * 9))
    assert partitions(first.poll()) == "aa"
    hand.enqueue(*jobs("bbbb"))
    assert partitions(first.poll() + second.poll()) == "bb"
    hand.enqueue(*jobs("-" * 9))
    assert partitions(second.poll()) == "---"

    first.poll(first.running[:1], claiming=False)
    assert len(second.poll()) == 1
    hand.run(nodes.leave(first.id))
    assert len(second.poll()) == 2
    assert first.poll(first.running) == []

    await app.queues.set_limits("default", global_limit=None)
    assert len(second.poll()) == 3
    assert partitions(second.running).count("a") == 2


async def test_a_claim_that_meets_the_gate_in_use_takes_nothing(app, hand, make_claimer):
    await app.queues.set_limits("default", global_limit=1)
    first, second = make_claimer(), make_claimer()
    hand.enqueue(*jobs("ab"))
    second.poll(claiming=False)
    first.hand.begin()
    assert len(first.poll()) == 1
    assert second.poll() == []
    first.hand.conn.commit()
    assert second.poll() == []


async def test_a_report_that_arrives_late_frees_no_slot(app, hand, make_claimer):
    await app.queues.set_limits("default", global_limit=1)
    first, second = make_claimer(), make_claimer()
    first.producer.expect_jobs()
    late = first.request(claiming=False)
    hand.enqueue(*jobs("--"))
    assert len(first.poll()) == 1
    hand.run(late)
    assert second.poll() == []


async def test_nor_does_one_that_a_report_of_no_change_has_overtaken(app, hand, make_claimer):
    await app.queues.set_limits("default", global_limit=1)
    first, second = make_claimer(), make_claimer()
    hand.enqueue(*jobs("---"))
    [done] = first.poll()
    first.running, first.producer.busy = [], 0
    late = first.request([completed(done)], claiming=False)
    assert len(first.poll([done])) == 1
    hand.run(late)
    assert second.poll() == []


async def test_a_new_limit_counts_the_jobs_that_run_already(app, hand, make_claimer):
    claimer = make_claimer()
    hand.enqueue(*jobs("aa"))
    assert len(claimer.poll()) == 2
    hand.enqueue(*jobs("bb"))
    claimer.poll(claiming=False)
    await app.queues.set_limits("default", global_limit=3)
    assert len(claimer.poll()) == 1


@pytest.mark.parametrize("limit", ["global_limit", "partition_limit"])
async def test_also_those_of_a_node_that_has_not_heard_of_it(app, hand, make_claimer, limit):
    deaf, other = make_claimer(2), make_claimer()
    for running in (1, 2):  # The second time, what was reported under the first limit is stale.
        hand.enqueue(*jobs("a" * running))
        assert len(deaf.poll(deaf.running)) == running
        hand.enqueue(*jobs("aaa"))
        await app.queues.set_limits("default", **{limit: 3})
        assert len(other.poll()) == 3 - running
        await app.jobs.cancel_many(state="available")
        other.poll(other.running)
        deaf.poll()
        await app.queues.reset_limits("default")


@pytest.mark.parametrize("limit", [1, 3])
async def test_nodes_with_different_workers_take_turns_under_a_global_limit(
    app, hand, make_claimer, limit
):
    await app.queues.set_limits("default", global_limit=limit)
    busy, rival = make_claimer(), make_claimer(worker="rare")
    hand.enqueue(*jobs("-" * 50))
    assert len(busy.poll()) == limit
    assert rival.poll() == []
    assert len(busy.poll(busy.running)) == limit  # The rival has nothing to wait for.

    hand.enqueue(*[NewJob.named("rare")] * 2)
    served = []
    for _ in range(8):
        served += rival.poll(rival.running)
        busy.poll(busy.running)
        assert len(busy.running + rival.running) <= limit
    assert len(served) == 2
    assert len(busy.running) == limit


async def test_no_slot_is_left_to_a_rival_that_has_stopped_claiming(app, hand, make_claimer):
    await app.queues.set_limits("default", global_limit=1)
    busy, rival = make_claimer(), make_claimer(worker="rare")
    hand.enqueue(*jobs("---"), NewJob.named("rare"))
    assert len(busy.poll()) == 1
    assert rival.poll() == []
    assert len(busy.poll(busy.running)) == 1  # It had waited longer.
    assert busy.poll(busy.running) == []
    rival.poll(claiming=False)
    assert len(busy.poll()) == 1


def uses_its_cursor(claimer):
    return claimer.producer._fair is None


async def test_a_node_goes_back_to_its_cursor_and_loses_no_job(app, hand, other, make_claimer):
    await app.queues.set_limits("default", global_limit=1)
    claimer = make_claimer(2)
    other.begin()
    late = other.enqueue(work())
    queued = hand.enqueue(*jobs("a-------"))
    claimer.poll()
    assert not uses_its_cursor(claimer)
    await app.queues.reset_limits("default")
    started = []
    while not uses_its_cursor(claimer):
        started += claimer.running
        claimer.poll(claimer.running)
        assert claimer.running
    other.conn.commit()
    while claimer.running:
        started += claimer.running
        claimer.poll(claimer.running)
    assert sorted(ids(started)) == ids(late + queued)


async def test_a_declared_limit_lasts_as_long_as_a_node_declares_it(app, hand):
    def join(node, **declared):
        hand.run(nodes.register(node, "", {"default": 1}, {"default": Limits(**declared)}, [], 600))

    def in_force():
        return hand.run(queue_admin.limits_of("default"))

    join(1, global_limit=5, partition_limit=2)
    join(2, global_limit=9)
    join(3)
    assert in_force() == Limits(global_limit=9, partition_limit=2)
    await app.queues.set_limits("default", partition_limit=None, rate=Rate(1))
    assert in_force() == Limits(global_limit=9, rate=Rate(1))
    await app.queues.reset_limits("default")
    hand.run(nodes.leave(2))
    assert in_force() == Limits(global_limit=5, partition_limit=2)
    hand.run(nodes.leave(1))
    assert in_force() == Limits()


async def test_a_queue_with_no_limit_takes_no_lock_and_writes_no_tally(sql, hand, make_claimer):
    claimer = make_claimer()
    hand.enqueue(work(), work(partition="a"))
    claimer.hand.begin()
    assert len(claimer.poll()) == 2
    pid = claimer.hand.conn.info.backend_pid
    held = sql.column(
        "select coalesce(relation::regclass::text, locktype) from pg_locks where pid = %s", pid
    )
    assert "live_jobs" in held
    assert {"advisory", "tallies"}.isdisjoint(held)
    claimer.hand.conn.commit()


@pytest.mark.parametrize("notify", [True, False])
async def test_others_hear_of_the_slots_that_a_node_leaves(app, sql, hand, make_claimer, notify):
    await app.queues.set_limits("default", global_limit=1)
    claimer = make_claimer(notify=notify)
    hand.enqueue(work())
    assert len(claimer.poll()) == 1
    channel = sql.value("select channel()")
    with sql.connect(autocommit=True) as listener:
        listener.execute(f"listen {channel}")
        hand.run(nodes.leave(claimer.id))
        sql("select pg_notify(%s, 'end')", channel)
        heard = [each.payload for each in listener.notifies(timeout=30, stop_after=1 + notify)]
    assert heard == ["queue default"] * notify + ["end"]


async def test_successors_and_suspects_pass_the_gate_too(app, sql, hand, make_claimer):
    await app.queues.set_limits("default", global_limit=1)
    claimer = make_claimer()
    hand.enqueue(work())
    [parent] = claimer.poll()
    claimer.running, claimer.producer.busy = [], 0
    claimer.send(claimer.request([completed(parent, next=[work().spec] * 3)]))
    claimer.poll()
    assert sql.states() == {"completed": 1, "executing": 1, "available": 2}

    sql("update live_jobs set rescues = 2 where token is null")
    assert claimer.poll() == []
    assert [each.rescues for each in claimer.poll(claimer.running)] == [2]


async def test_a_rate_counts_weights_and_their_corrections(app, sql, hand, make_claimer):
    await app.queues.set_limits("default", rate=Rate(5000, per=HOUR))
    first, second = make_claimer(), make_claimer()
    hand.enqueue(work(weight=3000), work(weight=3000), work(weight=1), work(weight=9000))
    [heavy] = first.poll()
    assert second.poll() == []  # The light job does not overtake.
    assert sql("select attempt from jobs where state = 'available'") == [(0,)] * 3

    assert hand.run(queue_limits.correct_weight(heavy, 2000, False))
    assert [each.weight for each in second.poll()] == [3000]
    hand.finish(failed(heavy))
    assert not hand.run(queue_limits.correct_weight(heavy, 0, False))
    assert first.poll() == []


async def test_each_partition_has_a_rate_and_a_part_of_the_queues(app, hand, make_claimer):
    await app.queues.set_limits("default", rate=Rate(6, per=HOUR), partition_rate=Rate(4, per=HOUR))
    claimer = make_claimer(100)
    hand.enqueue(*jobs("a" * 9 + "b" * 9))
    assert sorted(partitions(claimer.poll())) == list("aaabbb")
    await app.queues.set_limits("default", rate=None)
    assert sorted(partitions(claimer.poll())) == list("ab")
    assert claimer.poll() == []
    hand.run(queue_limits.correct_weight(claimer.running[0], 0, False))
    assert partitions(claimer.poll()) == claimer.running[0].partition


async def test_a_lane_wakes_by_itself_when_its_job_falls_due(hand, make_claimer):
    claimer = make_claimer()
    hand.enqueue(*jobs("a", delay=HOUR))
    assert claimer.poll() == []
    hand.enqueue(*jobs("a", delay=1))
    claimer.poll(claiming=False)
    async with asyncio.timeout(30):
        while not claimer.running:
            await asyncio.sleep(0.02)
            if claimer.producer.has_request(True):
                claimer.send(claimer.request())
