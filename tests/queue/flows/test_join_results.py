"""What a `then=` job reads, one statement at a time."""

import pytest

from stepwell import ClaimLost, ResultNotStored, Retention, Unique
from stepwell.queue.flows import upstream
from stepwell.queue.storage import prune
from tests.queue.flows.by_hand import change, fork, returned, summary, upstream_of
from tests.support.hand import blocked, completed, failed, ids, work

PAGE = work(unique=Unique("page"))
HOURLY = work(unique=Unique("page", period=3600))


@pytest.fixture
def no_history(hand):
    hand.run(prune.set_retention(Retention(completed=0)))


def kept(sql):
    return sql("select (select count(*) from join_results), (select count(*) from ended_joins)")[0]


async def test_there_is_one_entry_for_each_job_in_the_order_given(hand, no_history, monkeypatch):
    monkeypatch.setattr(upstream, "PAGE", 2)
    (holder,) = hand.enqueue(PAGE.options(priority=1))
    twin = work(unique=Unique("twin"))
    then = fork(hand, work(), twin, work(), PAGE, twin, work(), work())
    page, first, twins, bad, deleted, last = sorted(hand.poll(), key=lambda claim: claim.id)
    large = "x" * 70_000
    hand.finish(returned(last, large), failed(bad, "discarded"))
    change(hand, "delete", deleted.id, bad.id)
    hand.finish(returned(twins, "twin"), returned(first, None))
    assert hand.poll() == []
    hand.finish(returned(page, "page"))

    assert ids(hand.poll()) == [then]
    jobs = await upstream_of(hand, then)
    assert summary(jobs) == [None, "twin", "discarded", "page", "twin", "cancelled", large]
    assert ids(jobs) == ids([first, twins, bad, holder, twins, deleted, last])


async def test_a_join_of_no_jobs_and_a_job_with_no_join_read_nothing(hand):
    then, (plain,) = fork(hand), hand.enqueue(work())
    assert ids(hand.poll()) == [then, plain.id]
    assert await upstream_of(hand, then) == await upstream_of(hand, plain.id) == []


@pytest.mark.parametrize("keep", [3600, 0])
async def test_a_duplicate_of_a_job_that_has_ended_stands_for_that_job(hand, keep):
    hand.run(prune.set_retention(Retention(completed=keep)))
    hand.enqueue(HOURLY)
    (holder,) = hand.poll()
    hand.finish(returned(holder, "page"))
    (job,) = await upstream_of(hand, fork(hand, HOURLY))
    assert (job.id, job.state) == (holder.id, "completed")
    if keep:
        assert job.result == "page"
    else:
        with pytest.raises(ResultNotStored, match="had left history"):
            _ = job.result


@pytest.mark.parametrize("keep", [3600, 0])
async def test_a_holder_that_ends_during_the_fork_leaves_no_gap(sql, hand, other, keep):
    hand.run(prune.set_retention(Retention(completed=keep)))
    hand.enqueue(PAGE, work())
    holder, parent = hand.poll()
    hand.begin()
    hand.conn.execute("select from live_jobs where id = %s for update", [holder.id])
    outcome = completed(parent, next=[PAGE.spec], then=work().spec)
    forking = await blocked(sql, other, other.finish, outcome)
    hand.finish(returned(holder, "first"))
    hand.conn.execute("commit")
    await forking
    if not keep:
        hand.finish(returned(*hand.poll(), "again"))
    (then,) = hand.poll()
    assert summary(await upstream_of(hand, then.id)) == ["first" if keep else "again"]


async def test_a_retried_then_reads_its_results_until_it_leaves_history(sql, hand, no_history):
    then = fork(hand, work(), work())
    a, b = hand.poll()
    hand.finish(returned(a, "a"))
    change(hand, "cancel", then)
    hand.finish(returned(b, "b"))
    for _ in range(2):
        sql("update ended_joins set expires_at = '-infinity'")
        hand.run(prune.join_results(9))
        assert sql("select from ended_joins where expires_at < now()") == []
        assert change(hand, "retry", then) == [then]
        (claim,) = hand.poll()
        assert summary(await upstream_of(hand, then)) == ["a", "b"]
        hand.finish(failed(claim, "discarded"))

    change(hand, "retry", then)
    sql("update ended_joins set expires_at = '-infinity'")
    hand.run(prune.join_results(9))
    assert kept(sql) == (2, 0)
    hand.finish(completed(*hand.poll()))
    for left in (1, 1), (0, 0):
        assert hand.run(prune.join_results(1)) == 1
        assert kept(sql) == left


async def test_a_retried_job_replaces_its_failure_and_never_its_result(hand):
    then = fork(hand, work(), work())
    a, b = hand.poll()
    hand.finish(returned(a, "a"), failed(b, "discarded"))
    assert ids(hand.poll()) == [then]
    change(hand, "retry", a.id, b.id)
    assert summary(await upstream_of(hand, then)) == ["a", "discarded"]
    a, b = sorted(hand.poll(), key=lambda claim: claim.id)
    hand.finish(failed(a, "discarded"), returned(b, "b"))
    assert summary(await upstream_of(hand, then)) == ["a", "b"]


async def test_deleting_then_deletes_its_results(sql, hand):
    then = fork(hand, work(), work())
    a, b = hand.poll()
    hand.finish(returned(a, "a"))
    change(hand, "delete", then)
    hand.finish(returned(b, "b"))
    assert kept(sql) == (0, 0)
    with pytest.raises(ClaimLost):
        await upstream_of(hand, then)
