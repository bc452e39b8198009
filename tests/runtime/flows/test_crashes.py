"""Three real nodes, one of which is killed in the middle of a job."""

import json

import pytest

from stepwell import Batch, NewJob, Workflow
from tests.support.board import Board
from tests.support.waiting import until_sync

pytestmark = pytest.mark.slow


def new(worker, **arguments):
    return NewJob.named(worker, arguments, max_attempts=1)


@pytest.fixture
def kill_the_hanging_node(nodes, sql, schema, tmp_path):
    sql("create table ran (position serial, label text)")
    env = {"FLOWS": json.dumps({"folder": str(tmp_path), "schema": schema})}
    started = nodes.start_many(3, "tests.runtime.flows.flow_app:app", env=env)

    def kill():
        (pid,) = until_sync(lambda: Board(tmp_path).notes("hanging"))
        next(node for node in started if node.pid == pid).kill()

    return kill


def ran(sql):
    """What was committed, in the order of starting, once nothing is left to run."""
    until_sync(lambda: not sql("select from live_jobs"), timeout=60)
    assert sql("""select from jobs where errors @> '[{"type": "Rescued"}]'""")
    for table in ("countdowns", "turns", "sequences", "waits"):
        assert sql(f"select * from {table}") == []
    return sql.column("select label from ran order by position")


def test_a_workflow_grows_once_and_joins_once(app, sql, kill_the_hanging_node):
    flow = Workflow("sums")
    flow.add("start", new("part", label="start"))
    for n in range(6):
        values = list(range(10 * n, 10 * n + 10))
        flow.add(str(n), new("split", label=str(n), values=values, hang=n == 3), after="start")
    flow.add("sum", new("total", label="sum"), after=map(str, range(6)))
    ref = app.workflows.enqueue_sync(flow)
    kill_the_hanging_node()

    first, *middle, last = ran(sql)
    assert (first, last) == ("start", "sum")
    assert len(middle) == len(set(middle)) == 66
    assert app.jobs.get_sync(ref.job_ids[-1]).result == sum(range(60))
    info = app.workflows.get_sync(ref.id)
    assert (info.state, info.counts) == ("completed", {"completed": 68})


def test_each_batch_calls_back_once_and_last(app, sql, kill_the_hanging_node):
    for name in "abcd":
        parts = [
            new("part", label=name, hang=(name, n) == ("a", 7), fail=name in "cd" and n == 9)
            for n in range(15)
        ]
        on_success, on_end = (new("total", label=f"{name} {how}") for how in ("success", "end"))
        app.workflows.enqueue_sync(Batch(parts, on_success=on_success, on_end=on_end))
    kill_the_hanging_node()

    labels = ran(sql)
    for name in "ab":
        own = [label for label in labels if label[0] == name]
        assert own[:15] + sorted(own[15:]) == [name] * 15 + [f"{name} end", f"{name} success"]
    for name in "cd":
        assert [label for label in labels if label[0] == name] == [name] * 14 + [f"{name} end"]


def test_sequences_keep_their_order_and_never_overlap(app, sql, kill_the_hanging_node):
    for n in range(15):  # One commit at a time, so that enqueues meet finishes.
        app.enqueue_many_sync(
            new("part", label=f"{key}{n}", hang=(key, n) == ("a", 5)).options(sequence=key)
            for key in "abc"
        )
    kill_the_hanging_node()

    labels = ran(sql)
    for key in "abc":
        assert [label for label in labels if label[0] == key] == [f"{key}{n}" for n in range(15)]
    after_the_last = sql.column(
        "select started_at > lag(finished_at) over (partition by sequence order by id) from jobs"
    )
    assert after_the_last.count(True) == 3 * 14


def test_signals_and_timeouts_outlive_the_node_that_heard_them(app, sql, kill_the_hanging_node):
    waiting = app.enqueue_many_sync(new("listen", name=str(n), hang=n == 0) for n in range(30))
    until_sync(lambda: sql.states() == {"waiting": 30})
    app.signals.send_sync("0", 0)
    unanswered = app.enqueue_sync(new("listen", name="never", timeout=1))
    kill_the_hanging_node()
    for n in range(1, 30):
        app.signals.send_sync(str(n), n)

    assert sorted(ran(sql)) == sorted([*map(str, range(30)), "never"])
    assert [app.jobs.get_sync(ref.id).result for ref in waiting] == list(range(30))
    assert app.jobs.get_sync(unanswered.id).result == "timed out"
