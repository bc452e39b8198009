import pytest

from stepwell import NewJob, Unique
from stepwell.queue.admin import job_admin
from tests.support.hand import blocked, completed, failed, ids, work


def duplicates(hand, *jobs):
    return [hand.enqueue(job)[0].duplicate for job in jobs]


def test_a_key_is_shared_by_all_workers(hand):
    jobs = work(unique="a"), NewJob.named("other", unique="a"), work(unique="b"), work()
    assert duplicates(hand, *jobs) == [False, True, False, False]


def test_without_a_key_the_worker_and_all_its_arguments_count(hand):
    jobs = (
        work({"a": 1, "b": 2}, unique=True),
        work({"b": 2, "a": 1}, unique=True),
        work({"a": 1, "b": 3}, unique=True),
        NewJob.named("other", {"a": 1, "b": 2}, unique=True),
    )
    assert duplicates(hand, *jobs) == [False, True, False, False]


def test_only_the_chosen_arguments_count(hand):
    pairs = (1, 1), (1, 2), (2, 1)
    jobs = [work({"a": a, "b": b}, unique=Unique(args=["a"])) for a, b in pairs]
    assert duplicates(hand, *jobs) == [False, True, False]


def test_odd_characters_in_arguments_are_told_apart(hand):
    texts = ["\0", "\ud800", "\udc00", "\\u0000", "\\ud83d\ude00", "\x010000", "😀"]
    jobs = [work({"text": text}, unique=True) for text in texts]
    assert duplicates(hand, *jobs, *jobs) == [False] * len(jobs) + [True] * len(jobs)


def test_an_escaped_character_equals_the_character(sql, hand):
    [ref] = hand.enqueue(work({"text": "😀é"}, unique=True))
    escaped = r'{"text": "\ud83d\ude00\u00e9"}'
    assert sql.value("select enqueue('work', %s::json, unique_args => '{*}')", escaped) == ref.id


@pytest.mark.parametrize(
    ("rule", "ending", "held"),
    [
        ({}, "completed", False),
        ({}, "discarded", False),
        ({"period": 600}, "completed", True),
        ({"period": 600}, "cancelled", False),
        ({"states": ["executing", "discarded"]}, "discarded", True),
    ],
)
def test_a_key_outlives_its_job_only_in_the_states_of_its_rule(hand, rule, ending, held):
    job = work(unique=Unique("key", **rule))
    hand.enqueue(job)
    [claim] = hand.claim(1)
    assert duplicates(hand, job) == [True]
    hand.finish(failed(claim, ending))
    assert duplicates(hand, job) == [held]


def test_a_key_is_free_after_its_period(sql, hand):
    job = work(unique=Unique("key", period=600))
    hand.enqueue(job)
    sql("update unique_keys set expires_at = expires_at - interval '600 s'")
    assert duplicates(hand, job, job) == [False, True]


def test_a_retried_job_takes_its_key_back_for_the_rest_of_its_period(sql, hand):
    job = work(unique=Unique("key", period=600))
    refs = hand.enqueue(job)
    hand.run(job_admin.change("cancel", ids(refs), False))
    hand.run(job_admin.change("retry", ids(refs), False))
    assert duplicates(hand, job) == [True]
    assert sql.value("select expires_at < now() + interval '601 s' from unique_keys")


def test_a_key_is_free_once_its_job_was_deleted_by_hand(sql, hand):
    job = work(unique="key")
    hand.enqueue(job)
    sql("delete from live_jobs")
    assert duplicates(hand, job, job) == [False, True]


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(
    ("conflict", "number", "minutes"), [("ignore", 1, 1), ("throttle", 2, 1), ("debounce", 2, 2)]
)
def test_what_a_duplicate_changes(sql, hand, together, conflict, number, minutes):
    rule = Unique("key", on_conflict=conflict)
    jobs = [work({"n": n}, delay=60 * n, priority=n, unique=rule) for n in (1, 2)]
    refs = hand.enqueue(*jobs) if together else [hand.enqueue(job)[0] for job in jobs]
    assert [(ref.id, ref.duplicate) for ref in refs] == [(1, False), (1, True)]
    assert sql(
        "select args, floor(extract(epoch from run_at - created_at) / 60), priority from jobs"
    ) == [({"n": number}, minutes, 1)]


@pytest.mark.parametrize("together", [False, True])
def test_a_job_never_gets_the_arguments_of_another_worker(sql, hand, together):
    rule = Unique("key", on_conflict="debounce")
    jobs = work({"a": 1}, unique=rule), NewJob.named("other", {"b": 2}, unique=rule)
    for batch in [jobs] if together else zip(jobs):
        hand.enqueue(*batch)
    assert sql("select worker, args from jobs") == [("work", {"a": 1})]


def test_a_debounced_job_starts_only_after_the_debouncing_transaction(hand, other):
    rule = Unique("key", on_conflict="debounce")
    hand.enqueue(work({"n": 1}, unique=rule))
    other.begin()
    other.enqueue(work({"n": 2}, unique=rule))
    assert hand.poll() == []
    other.conn.commit()
    assert [claim.args for claim in hand.poll()] == ['{"n":2}']


@pytest.mark.parametrize("ending", ["commit", "rollback"])
async def test_two_transactions_with_one_key_make_one_job(sql, hand, other, ending):
    hand.begin()
    other.begin()
    [first] = hand.enqueue(work(unique="key"))
    racing = await blocked(sql, other, other.enqueue, work(unique="key"))
    getattr(hand.conn, ending)()
    [second] = await racing
    assert other.conn.execute("select 1").fetchone() == (1,)
    other.conn.commit()
    assert second.duplicate == (second.id == first.id) == (ending == "commit")
    assert sql.column("select id from jobs") == [second.id]


async def test_a_job_on_its_way_to_history_is_not_missed(sql, hand, other):
    job = work(unique=Unique("key", period=600))
    hand.enqueue(job)
    [claim] = hand.claim(1)
    hand.begin()
    hand.finish(completed(claim))
    racing = await blocked(sql, other, other.enqueue, job)
    hand.conn.commit()
    assert ids(await racing) == [claim.id]


@pytest.mark.parametrize("kind", ["retry", "rescued"])
def test_the_newer_job_keeps_a_key_that_covers_only_waiting_jobs(sql, hand, kind):
    job = work(unique=Unique("key", states=["available", "retryable"]))
    hand.enqueue(job)
    [older] = hand.claim(1)
    [newer] = hand.enqueue(job)
    hand.finish(failed(older, kind))
    assert sql.states() == {"available": 2}
    assert ids(hand.enqueue(job)) == [newer.id]
    hand.run(job_admin.change("cancel", [older.id], False))
    hand.run(job_admin.change("retry", [older.id], False))
    assert ids(hand.enqueue(job)) == [newer.id]
