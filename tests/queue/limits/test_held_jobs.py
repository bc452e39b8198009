"""Jobs that a limit holds back are not taken for a queue in trouble."""

import pytest

from stepwell import Rate
from stepwell.queue.storage import backlog
from stepwell.runtime.doctor import capacity
from tests.support.hand import work

HOUR = 3600


@pytest.mark.parametrize(
    ("limit", "held", "age"),
    [
        ({"global_limit": 1}, 3, 0),
        ({"rate": Rate(5, per=HOUR)}, 3, 0),
        ({"partition_limit": 1}, 2, HOUR),
        ({"partition_rate": Rate(5, per=HOUR)}, 2, HOUR),
        ({"global_limit": 2, "rate": Rate(6, per=HOUR)}, 0, 2 * HOUR),
    ],
)
async def test_the_oldest_job_is_one_that_could_start(
    app, sql, hand, make_claimer, limit, held, age
):
    await app.queues.set_limits("default", **limit)
    claimer = make_claimer(1)
    hand.enqueue(*[work(partition="a", weight=3)] * 3)
    assert len(claimer.poll()) == 1
    hand.enqueue(work(partition="b"))
    sql("update live_jobs set run_at = now() - interval '2 hours' where partition = 'a'")
    sql("update live_jobs set run_at = now() - interval '1 hour' where partition = 'b'")

    held_jobs_now = hand.run(backlog.held_jobs())["default"]
    assert (held_jobs_now.held, held_jobs_now.age) == (held, pytest.approx(age, abs=600))
    assert not capacity.coverage(
        hand.run(backlog.live_nodes()), hand.run(backlog.job_counts())
    ).findings
