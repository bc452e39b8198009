"""Sending against waiting, one statement at a time."""

import psycopg
import pytest

from stepwell.queue.flows import signals
from stepwell.queue.flows.signals import Signal
from stepwell.queue.lifecycle.finish import Outcome
from stepwell.queue.storage import prune
from tests.support.hand import blocked, completed, failed, ids, work


def send(name="paid", payload=7, keep=3600):
    return signals.send(name, payload, keep, False)


def parked(claim, name="paid"):
    return Outcome(claim.id, claim.token, "snoozed", delay=3600, signal=name)


@pytest.fixture
def claim(hand):
    """A running job that has asked for the signal, and was told to wait."""
    hand.enqueue(work())
    (claim,) = hand.poll()
    assert hand.run(signals.ask(claim, "paid", 3600)).signal == "paid"
    return claim


def assert_answered(hand, claim):
    (again,) = hand.poll()
    assert (again.id, again.attempt) == (claim.id, 1)
    assert hand.run(signals.ask(again, "paid", 3600)) == Signal("paid", 7)


def test_a_signal_between_asking_and_parking_is_not_lost(hand, other, claim):
    assert other.run(send())
    hand.finish(parked(claim))
    assert_answered(hand, claim)


@pytest.mark.parametrize("ending", ["commit", "rollback"])
async def test_parking_meets_an_open_send(sql, hand, other, claim, ending):
    other.begin()
    other.run(send())
    parking = await blocked(sql, hand, hand.finish, parked(claim))
    other.conn.execute(ending)
    await parking
    if ending == "rollback":
        assert sql("select state, awaiting from jobs") == [("waiting", "paid")]
        assert not hand.poll()
        assert other.run(send())
    assert_answered(hand, claim)


async def test_a_send_meets_an_open_parking(sql, hand, other, claim):
    hand.begin()
    hand.finish(parked(claim))
    sending = await blocked(sql, other, other.run, send())
    hand.conn.execute("commit")
    assert await sending
    assert_answered(hand, claim)


def test_a_sender_whose_snapshot_misses_the_wait_must_try_again(hand, other, claim):
    other.conn.execute("begin isolation level repeatable read; select 1")
    hand.finish(parked(claim))
    with pytest.raises(psycopg.errors.SerializationFailure):
        other.run(send())


def test_a_send_wakes_no_job_that_has_gone_on_to_wait_for_something_else(hand, claim):
    hand.finish(parked(claim, "shipped"))
    hand.run(send())
    assert not hand.poll()
    hand.run(send("shipped"))
    assert ids(hand.poll()) == [claim.id]


def test_a_timeout_is_final_for_the_job_that_saw_it(sql, hand, claim):
    sql("update waits set deadline = now()")
    assert hand.run(signals.ask(claim, "paid", 3600)).timed_out
    hand.run(send())
    hand.finish(failed(claim))
    assert hand.run(signals.ask(claim, "paid", 3600)) is None, "that claim is over"
    (again,) = hand.poll()
    assert hand.run(signals.ask(again, "paid", 3600)) == Signal("paid", timed_out=True)


def test_an_expired_signal_is_kept_while_a_job_that_asked_for_it_lives(sql, hand, claim):
    sql("update retention set keep = '0' where scope = 'completed'")
    hand.finish(parked(claim))
    for name, keep in [("paid", 0), ("unheard", 0), ("fresh", 3600)]:
        hand.run(send(name, keep=keep))
    hand.run(prune.signals(100))
    assert sql.column("select name from signals order by 1") == ["fresh", "paid"]

    hand.finish(*map(completed, hand.poll()))
    sql("update signals set expires_at = now()")
    hand.run(prune.signals(100))
    assert sql("select name from signals union all select name from waits") == []
    assert sql.states() == {}
