"""Workflows, one statement at a time."""

import pytest
from psycopg.errors import InvalidParameterValue

from stepwell.queue.admin import job_admin
from stepwell.queue.flows import workflows
from stepwell.queue.flows.graph import Batch, Workflow
from stepwell.queue.storage import prune
from tests.queue.flows.by_hand import grown, start
from tests.support.hand import blocked, completed, failed, ids, work


def batch(size):
    return Batch([work()] * size, on_success=work(), on_end=work())


def state(hand, ref):
    return hand.run(workflows.get(ref.id))[0].state


async def finish_together(sql, hand, first, other, second):
    """The second finish begins before the first commits."""
    hand.begin()
    hand.finish(first)
    finishing = await blocked(sql, other, other.finish, second)
    hand.conn.execute("commit")
    await finishing


async def test_the_last_two_dependencies_end_on_two_nodes(sql, hand, other):
    ref = start(hand, batch(2))
    a, b = hand.poll()
    await finish_together(sql, hand, completed(a), other, completed(b))
    success, end = hand.poll()
    assert [success.id, end.id] == ref.job_ids[2:]
    await finish_together(sql, hand, completed(success), other, completed(end))
    assert state(hand, ref) == "completed"
    assert sql("select * from countdowns") == []


@pytest.mark.parametrize("order", [1, -1])
async def test_growth_holds_off_the_end_of_its_batch(sql, hand, other, order):
    ref = start(hand, batch(2))
    a, b = hand.poll()
    first, second = [grown(a, Batch([work(), work()])), completed(b)][::order]
    await finish_together(sql, hand, first, other, second)
    c, d = hand.poll()
    assert min(c.id, d.id) > max(ref.job_ids)
    hand.finish(completed(c))
    assert not hand.poll()
    hand.finish(failed(d, "discarded"))
    assert ids(hand.poll()) == ref.job_ids[3:], "on_end alone"


async def test_a_cancel_catches_the_jobs_that_were_added_while_it_waited(sql, hand, other):
    ref = start(hand, batch(1))
    hand.begin()
    hand.finish(grown(*hand.poll(), Batch([work(), work()])))
    cancelling = await blocked(sql, other, other.run, workflows.change("cancel", ref.id, False))
    hand.conn.execute("commit")
    assert await cancelling == 3
    assert ids(hand.poll()) == ref.job_ids[2:], "on_end alone"


def test_a_cancel_stops_a_success_callback_that_is_due_already(hand):
    ref = start(hand, batch(1))
    hand.finish(completed(*hand.poll()))
    assert hand.run(workflows.change("cancel", ref.id, False)) == 1
    assert ids(hand.poll()) == ref.job_ids[2:], "on_end alone"


def test_a_retry_holds_back_what_was_released_and_has_not_started(hand):
    ref = start(hand, Batch([work(), work()], on_end=work()))
    hand.run(workflows.change("cancel", ref.id, False))
    hand.run(workflows.change("retry", ref.id, False))
    a, b = hand.poll()
    hand.finish(completed(a))
    assert not hand.poll()
    hand.finish(completed(b))
    assert ids(hand.poll()) == ref.job_ids[2:]


@pytest.mark.parametrize("retry_first", [True, False])
async def test_a_retry_meets_the_end_of_the_last_dependency(sql, hand, other, retry_first):
    ref = start(hand, Batch([work(), work()], on_success=work()))
    a, b = hand.poll()
    hand.finish(failed(a, "discarded"))
    calls = [
        lambda by: by.run(workflows.change("retry", ref.id, False)),
        lambda by: by.finish(completed(b)),
    ]
    first, second = calls if retry_first else reversed(calls)
    hand.begin()
    first(hand)
    waiting = await blocked(sql, other, second, other)
    hand.conn.execute("commit")
    await waiting
    for expected in (a.id, ref.job_ids[2]):
        assert state(hand, ref) == "running"
        (claim,) = hand.poll()
        assert claim.id == expected
        hand.finish(completed(claim))
    assert state(hand, ref) == "completed"


def test_the_dependencies_that_growth_inherits_count_towards_the_limit(hand):
    flow = Workflow("wide")
    flow.add("root", work())
    for _ in range(501):
        flow.add(None, work(), after="root")
    start(hand, flow)
    with pytest.raises(InvalidParameterValue, match="501 jobs would each wait for 1000 more"):
        hand.finish(grown(*hand.poll(), Batch([work()] * 1000)))


def test_pruning_spares_an_unfinished_workflow_and_then_leaves_nothing(sql, hand):
    sql("update retention set keep = '0'")
    flow = Workflow("kept")
    flow.add("good", work())
    flow.add("bad", work())
    flow.add("last", work(), after=["good", "bad"], if_failed="run")
    ref = start(hand, flow)
    good, bad = hand.poll()
    hand.finish(completed(good, result="7"), failed(bad, "discarded"))
    hand.run(prune.default_partition(100, None))
    assert hand.run(prune.workflows(100)) == 0
    (last,) = hand.poll()
    assert sql("select name, state, result from upstream_of(%s, null, 0, 9)", last.id) == [
        ("good", "completed", "7"),
        ("bad", "discarded", None),
    ]

    hand.finish(completed(last))
    assert hand.run(prune.workflows(1)) == 1
    assert hand.run(workflows.change("retry", ref.id, False)) == 0, "a part of it is gone"
    assert hand.run(job_admin.change("retry", [bad.id], False)) == []
    assert hand.run(prune.workflows(100)) == 2
    for table in ("jobs", "workflows", "workflow_jobs", "dependencies", "countdowns"):
        assert sql.value(f"select count(*) from {table}") == 0
