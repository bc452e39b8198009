"""No job of a workflow runs without a job that it needs, whatever has been deleted."""

import pytest

from stepwell.queue.admin import job_admin
from stepwell.queue.flows import workflows
from stepwell.queue.flows.graph import Batch, Workflow
from tests.queue.flows.by_hand import start
from tests.support.hand import blocked, completed, failed, ids, work


def chain(if_failed="cancel"):
    flow = Workflow("chain")
    flow.add("a", work())
    flow.add("b", work(), after="a", if_failed=if_failed)
    flow.add("c", work(), after="b")
    return flow


def change(hand, how, *job_ids):
    return sorted(hand.run(job_admin.change(how, list(job_ids), False)))


def retry(hand, ref):
    return hand.run(workflows.change("retry", ref.id, False))


@pytest.mark.parametrize("has_failed", [True, False], ids=["discarded", "live"])
def test_no_retry_runs_the_dependants_of_a_deleted_step(hand, has_failed):
    ref = start(hand, chain())
    a, b, c = ref.job_ids
    if has_failed:
        hand.finish(failed(*hand.poll(), "discarded"))
    assert change(hand, "delete", a) == [a]
    assert retry(hand, ref) == 0
    assert change(hand, "retry", b) == change(hand, "retry", b, c) == []
    assert not hand.poll()


def test_a_retry_runs_what_comes_before_a_deleted_step_and_nothing_after(sql, hand):
    ref = start(hand, chain())
    a, b, _ = ref.job_ids
    hand.finish(failed(*hand.poll(), "discarded"))
    change(hand, "delete", b)
    assert retry(hand, ref) == 1
    [claim] = hand.poll()
    hand.finish(completed(claim))
    assert (claim.id, hand.poll()) == (a, [])
    assert hand.run(workflows.get(ref.id))[0].state == "cancelled"


def test_a_batch_does_not_succeed_by_losing_its_failed_job(hand):
    ref = start(hand, Batch([work(), work()], on_success=work()))
    first, second = hand.poll()
    hand.finish(failed(first, "discarded"), failed(second, "discarded"))
    change(hand, "delete", first.id)
    assert retry(hand, ref) == 1
    hand.finish(completed(*hand.poll()))
    assert not hand.poll()


def test_a_job_that_runs_whatever_happens_is_retried_without_the_deleted_step(hand):
    ref = start(hand, chain(if_failed="run"))
    a, b, _ = ref.job_ids
    assert change(hand, "delete", a) == [a]
    hand.finish(failed(*hand.poll(), "discarded"))
    assert retry(hand, ref) == 2
    assert ids(hand.poll()) == [b]


@pytest.mark.parametrize("if_failed", ["cancel", "run"])
def test_a_completed_step_stays_while_a_live_job_may_read_its_result(hand, if_failed):
    a, b, _ = start(hand, chain(if_failed)).job_ids
    hand.finish(completed(*hand.poll()))
    assert change(hand, "delete", a) == []
    hand.finish(completed(*hand.poll()))
    assert change(hand, "delete", a, b) == []  # The last job may read either by its name.
    hand.finish(completed(*hand.poll()))
    assert change(hand, "delete", a, b) == [a, b]


def test_a_step_is_deleted_together_with_the_jobs_that_need_it(hand):
    ref = start(hand, chain())
    hand.finish(completed(*hand.poll()))
    assert change(hand, "delete", *ref.job_ids) == ref.job_ids


async def test_a_retry_that_waits_for_a_delete_sees_it(sql, hand, other):
    ref = start(hand, chain())
    hand.finish(completed(*hand.poll()))
    hand.finish(failed(*hand.poll(), "discarded"))
    hand.begin()
    change(hand, "delete", ref.job_ids[0])
    retrying = await blocked(sql, other, retry, other, ref)
    hand.conn.execute("commit")
    assert await retrying == 0
