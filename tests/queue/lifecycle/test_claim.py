from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from stepwell import NewJob
from stepwell.queue.admin import job_admin
from stepwell.queue.lifecycle import claim, sweep
from stepwell.queue.lifecycle.finish import Outcome
from tests.support.hand import completed, failed, ids, load, work


@pytest.mark.parametrize("jobs", [7, 5000])
def test_rival_claims_keep_to_their_limit_and_share_no_job(sql, make_hand, jobs):
    load(sql, jobs)
    sql("analyze live_jobs")

    def claim_five_times(hand):
        return [ids(hand.claim(5)) for _ in range(5)]

    with ThreadPoolExecutor(16) as threads:
        rounds = threads.map(claim_five_times, [make_hand() for _ in range(16)])
        claims = [each for claims in rounds for each in claims]

    taken = sorted(job for each in claims for job in each)
    assert max(map(len, claims)) <= 5
    assert len(set(taken)) == len(taken) == min(jobs, 16 * 5 * 5)
    assert sql.column("select id from jobs where state = 'executing' order by id") == taken


def test_the_limit_holds_over_all_priorities(hand):
    refs = hand.enqueue(*[work(priority=level) for level in range(10) for _ in range(2)])
    assert ids(hand.claim(5)) == ids(refs[:5])
    assert ids(hand.claim(5)) == ids(refs[5:10])


def test_a_job_is_found_when_it_commits_behind_the_cursor(hand, other):
    other.begin()
    late = other.enqueue(work())
    hand.enqueue(*[work()] * 50)
    assert len(hand.poll()) == 50
    other.conn.commit()
    assert ids(hand.poll()) == ids(late)


def test_a_job_is_found_when_it_commits_after_later_transactions_began(hand, other, make_hand):
    third = make_hand()
    other.begin()
    third.begin()
    first, second = other.enqueue(work()), third.enqueue(work())
    assert hand.poll() == []
    third.conn.commit()
    assert ids(hand.poll()) == ids(second)
    other.conn.commit()
    assert ids(hand.poll()) == ids(first)


def test_a_job_is_found_when_its_time_is_long_past(hand):
    hand.poll()
    refs = hand.enqueue(work(at=datetime(1900, 1, 1, tzinfo=UTC)))
    assert ids(hand.poll()) == ids(refs)


@pytest.mark.parametrize("kind", ["released", "rescued"])
def test_a_job_is_found_when_another_node_gives_it_back(hand, other, kind):
    refs = hand.enqueue(work())
    [held] = other.claim(1)
    assert hand.poll() == []
    outcome = Outcome(held.id, held.token, kind)
    other.finish(outcome)
    assert ids(hand.poll()) == ids(refs)


def test_the_sweep_finds_a_job_that_was_skipped_and_rolled_back(hand, other):
    refs = hand.enqueue(work())
    other.begin()
    other.claim(1)
    assert hand.poll() == []
    other.conn.rollback()
    assert hand.poll() == []
    found = hand.run(sweep.lanes(["default"], "", hand.claimant()))
    hand.cursor.add(each.span for each in found)
    assert ids(hand.claim(1)) == ids(refs)


def test_one_exchange_finishes_jobs_and_claims_their_successors(sql, hand):
    hand.enqueue(work())
    [first] = hand.claim(1)
    [second] = hand.claim(1, finishing=[completed(first, next=[work().spec])])
    assert hand.claim(1, finishing=[completed(second)]) == []
    assert sql.states() == {"completed": 2}


def test_unknown_workers_and_other_queues_are_passed_over(sql, hand):
    refs = hand.enqueue(NewJob.named("newer"), work(queue="other"), work())
    assert ids(hand.poll(1)) == [refs[2].id]
    assert sql.column("select attempt from jobs order by id") == [0, 0, 1]


def test_a_claim_that_comes_up_short_tells_the_next_due_time_within_its_horizon(sql, hand):
    hand.enqueue(work(delay=3600))
    hand.claim(1)
    assert hand.scan.next_due is None
    _, soon = hand.enqueue(work(delay=400, priority=0), work(delay=300, priority=9))
    hand.claim(1)
    due = sql.value("select to_micros(run_at) from jobs where id = %s", soon.id)
    assert hand.scan.next_due == due


def test_an_outcome_is_left_alone_once_the_job_has_been_claimed_again(sql, hand, other):
    hand.enqueue(work())
    [stale] = hand.claim(1)
    hand.finish(failed(stale))
    [fresh] = other.claim(1)
    for outcome in (failed(stale, "rescued"), completed(stale, next=[work().spec])):
        assert hand.finish(outcome).verdict(outcome) == "lost"
    assert sql("select token, rescues from live_jobs") == [(fresh.token, 0)]


def test_a_rescue_leaves_alone_a_job_that_ended_after_it_was_selected(sql, hand, other):
    hand.enqueue(work())
    [held] = hand.claim(1)
    [orphan] = other.run(claim.orphans(10))
    hand.finish(completed(held))
    assert other.finish(failed(orphan, "rescued")).overruled == {held.id: "lost"}
    assert sql("select state, errors from jobs") == [("completed", [])]


def test_a_retry_leaves_an_executing_job_alone(sql, hand):
    refs = hand.enqueue(work())
    [held] = hand.claim(1)
    assert hand.run(job_admin.change("retry", ids(refs), False)) == []
    assert sql.column("select token from live_jobs") == [held.token]
