"""Sequences, one statement at a time."""

import psycopg
import pytest

from stepwell.queue.admin import job_admin
from stepwell.queue.flows import sequences
from tests.support.hand import blocked, completed, failed, ids, work

IN_LINE = work(sequence="k")


def run_out(sql, hand):
    """The ids of the jobs that are left, which must come one at a time."""
    order = []
    while claims := hand.poll():
        (claim,) = claims
        order.append(claim.id)
        hand.finish(completed(claim))
    assert sql("select key from sequences union all select key from turns") == []
    assert sql("select id from live_jobs") == []
    return order


@pytest.mark.parametrize("ending", ["commit", "rollback"])
async def test_two_transactions_open_one_sequence(sql, hand, other, ending):
    other.begin()
    first = other.enqueue(IN_LINE)
    enqueueing = await blocked(sql, hand, hand.enqueue, IN_LINE)
    other.conn.execute(ending)
    second = await enqueueing
    assert run_out(sql, hand) == ids(first + second if ending == "commit" else second)


@pytest.mark.parametrize("ending", ["commit", "rollback"])
async def test_the_last_job_ends_during_an_open_enqueue(sql, hand, other, ending):
    hand.enqueue(IN_LINE)
    (claim,) = hand.poll()
    other.begin()
    added = other.enqueue(IN_LINE)
    finishing = await blocked(sql, hand, hand.finish, completed(claim))
    other.conn.execute(ending)
    await finishing
    assert run_out(sql, hand) == (ids(added) if ending == "commit" else [])


async def test_an_enqueue_meets_the_open_finish_of_the_last_job(sql, hand, other):
    hand.enqueue(IN_LINE)
    (claim,) = hand.poll()
    hand.begin()
    hand.finish(completed(claim))
    enqueueing = await blocked(sql, other, other.enqueue, IN_LINE, IN_LINE)
    hand.conn.execute("commit")
    added = await enqueueing
    assert run_out(sql, hand) == ids(added)


@pytest.mark.parametrize("cancel_first", [True, False])
async def test_the_next_job_is_cancelled_as_the_turn_passes(sql, hand, other, cancel_first):
    _, second, third = hand.enqueue(IN_LINE, IN_LINE, IN_LINE)
    (claim,) = hand.poll()
    calls = [
        lambda by: by.run(job_admin.change("cancel", [second.id], False)),
        lambda by: by.finish(completed(claim)),
    ]
    early, late = calls if cancel_first else reversed(calls)
    hand.begin()
    early(hand)
    waiting = await blocked(sql, other, late, other)
    hand.conn.execute("commit")
    await waiting
    assert run_out(sql, hand) == [third.id]


@pytest.mark.parametrize("retry_first", [True, False])
async def test_a_halted_sequence_is_resumed_and_retried_at_once(sql, hand, other, retry_first):
    first, second = hand.enqueue(IN_LINE.options(sequence_failure="halt"), IN_LINE)
    hand.finish(failed(*hand.poll(), "discarded"))
    calls = [job_admin.change("retry", [first.id], False), sequences.resume("k", False)]
    early, late = calls if retry_first else reversed(calls)
    hand.begin()
    hand.run(early)
    waiting = await blocked(sql, other, other.run, late)
    hand.conn.execute("commit")
    await waiting
    assert run_out(sql, hand) == ids([first, second] if retry_first else [second, first])


@pytest.fixture
def stopping(sql, hand):
    """Two jobs in line, of which the first was cancelled while node 1 ran it."""
    sql(
        "insert into nodes (id, name, queues, workers, lease, expires_at)"
        " values (1, 'n', '{}', '{}', '1 hour', 'infinity')"
    )
    first, second = ids(hand.enqueue(IN_LINE, IN_LINE))
    hand.poll()
    hand.run(job_admin.change("cancel", [first], False))
    assert not hand.poll()
    return first, second


def test_another_node_passes_a_cancelled_jobs_turn_only_once_its_own_is_gone(sql, hand, stopping):
    first, second = stopping
    assert hand.run(sequences.release_stopped_heads(2, [first], False)) == 0
    sql("delete from nodes")
    assert hand.run(sequences.stopping(2)) == {first}
    assert hand.run(sequences.release_stopped_heads(2, [first], False)) == 1
    assert run_out(sql, hand) == [second]


async def test_a_running_node_passes_the_turn_for_one_that_is_gone(app, sql, stopping):
    app.worker(name="work")(lambda job: None)
    sql("delete from nodes")
    async with app.running():
        assert (await app.jobs.wait(stopping[1], timeout=30)).state == "completed"


def test_a_job_that_is_retried_while_it_stops_keeps_its_turn(sql, hand, stopping):
    first, second = stopping
    hand.run(job_admin.change("retry", [first], False))
    assert hand.run(sequences.release_stopped_heads(1, [first], False)) == 0
    assert run_out(sql, hand) == [first, second]


def test_an_enqueue_whose_snapshot_misses_the_sequence_must_try_again(hand, other):
    other.conn.execute("begin isolation level repeatable read; select 1")
    hand.enqueue(IN_LINE)
    with pytest.raises(psycopg.errors.SerializationFailure):
        other.enqueue(IN_LINE)


def test_an_enqueue_with_an_old_snapshot_goes_to_the_back(sql, hand, other):
    hand.enqueue(IN_LINE, IN_LINE)
    other.conn.execute("begin isolation level repeatable read; select 1")
    third = hand.enqueue(IN_LINE)
    for _ in range(2):
        hand.finish(completed(*hand.poll()))
    fourth = other.enqueue(IN_LINE)
    other.conn.execute("commit")
    assert run_out(sql, hand) == ids(third + fourth)
