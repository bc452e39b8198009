"""Races between finishes, cancels and enqueues, forced by holding a transaction open."""

import asyncio

import psycopg
import pytest

from stepwell import Unique
from stepwell.queue.admin import job_admin
from tests.support.hand import blocked, completed, failed, ids, work
from tests.support.waiting import until


async def test_two_nodes_that_end_the_last_two_jobs_at_once_release_the_join(sql, hand, other):
    hand.enqueue(work())
    [parent] = hand.claim(1)
    hand.finish(completed(parent, next=[work().spec] * 2, then=work({"last": True}).spec))
    first, second = hand.poll()
    hand.begin()
    hand.finish(completed(first))
    racing = await blocked(sql, other, other.finish, failed(second, "discarded"))
    hand.conn.commit()
    await racing
    assert [claim.args for claim in hand.poll()] == ['{"last":true}']


def test_joins_are_kept_apart_when_their_jobs_are_debounced_into_one(sql, hand):
    hand.enqueue(work(), work())
    shared = work(unique=Unique("shared", on_conflict="debounce")).spec
    hand.finish(*[completed(parent, next=[shared], then=work().spec) for parent in hand.claim(2)])
    while claims := hand.poll():
        hand.finish(*map(completed, claims))
    assert sql.states() == {"completed": 5}


async def test_a_finish_and_a_cancel_lock_jobs_in_the_same_order(sql, hand, other):
    hand.enqueue(work(), work())
    low, high = hand.claim(2)
    with sql.connect() as holder:
        holder.execute("select from live_jobs where id = %s for update", [low.id])
        cancel = await blocked(
            sql, other, other.run, job_admin.change("cancel", [high.id, low.id], False)
        )
        finish = await blocked(sql, hand, hand.finish, completed(high), completed(low))
        assert sql.column("select id from live_jobs for update skip locked") == [high.id]
    cancelled, finished = await asyncio.gather(cancel, finish)
    assert sorted(cancelled) == sorted(finished.overruled)
    assert sql.states() == {"cancelled" if cancelled else "completed": 2}


@pytest.mark.parametrize("count", [21, 8000])
@pytest.mark.slow
async def test_batches_with_keys_in_opposite_orders_do_not_deadlock(
    sql, hand, other, make_hand, count
):
    jobs = [work(unique=f"key {number}") for number in range(count)]
    holder = make_hand()
    holder.begin()
    holder.enqueue(jobs[10])
    forward = await blocked(sql, hand, hand.enqueue, *jobs)
    backward = await blocked(sql, other, other.enqueue, *reversed(jobs))
    holder.conn.rollback()
    assert ids(await forward) == ids(await backward)[::-1]
    assert sql.states() == {"available": count}


async def deadlock(sql, make_hand, enqueue):
    """Make `enqueue` of three keys the one that closes a cycle of waits. Returns its task."""
    rival, gate = make_hand(), make_hand()
    jobs = [work(unique=key) for key in "abc"]
    by_id = dict(zip(ids(rival.enqueue(*jobs)), jobs, strict=True))
    first, middle, last = map(by_id.get, sql.column("select job_id from unique_keys order by key"))
    sql("truncate live_jobs, unique_keys")
    rival.conn.execute("set deadlock_timeout = '1min'")
    for holder, job in ((rival, last), (gate, middle)):
        holder.begin()
        holder.enqueue(job)

    task = asyncio.create_task(enqueue(jobs))
    waiters = "select from pg_stat_activity where %s = any(pg_blocking_pids(pid))"
    await until(lambda: sql(waiters, gate.conn.info.backend_pid))
    waiting = await blocked(sql, rival, rival.enqueue, first)
    gate.conn.commit()
    await waiting
    rival.conn.commit()
    return task


@pytest.mark.superuser
async def test_our_own_transaction_is_tried_again_after_a_deadlock(app, sql, make_hand):
    refs = await (await deadlock(sql, make_hand, app.enqueue_many))
    assert [ref.duplicate for ref in refs] == [True] * 3


@pytest.mark.superuser
async def test_a_deadlock_in_the_callers_transaction_is_the_callers(app, sql, make_hand, url):
    async with await psycopg.AsyncConnection.connect(url) as conn:
        task = await deadlock(sql, make_hand, lambda jobs: app.enqueue_many(jobs, conn=conn))
        with pytest.raises(psycopg.errors.DeadlockDetected):
            await task
