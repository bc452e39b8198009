"""What a job's children do, or is done to them, does not reach the node."""

import signal

import pytest

from stepwell import NewJob
from tests.support.board import Board
from tests.support.processes import is_running
from tests.support.waiting import until_sync


@pytest.fixture
def board(tmp_path):
    board = Board(tmp_path)
    yield board
    board.open()


@pytest.fixture
def node(nodes, board):
    return nodes.start("tests.runtime.node.forking_app:app", env={"BOARD": board.folder})


@pytest.mark.slow
def test_children_come_and_go_and_the_node_carries_on(node, app, sql):
    def result_of(worker, **arguments):
        ref = app.enqueue_sync(NewJob.named(worker, arguments, max_attempts=1))
        job = app.jobs.wait_sync(ref.id, 60)
        assert (job.state, job.attempt) == ("completed", 1), job.errors
        return job.result

    assert result_of("pools") == 20
    assert result_of("signals_children") == [[-15] * 10 + [-1, -15, -15], []]
    for worker in ("child_leaves", "async_child_leaves"):
        assert [result_of(worker, how=how) for how in ("return", "exit", "raise")] == [0, 7, 1]
    assert result_of("async_child_leaves", how="await") == 1
    assert result_of("child_calls") == 3
    until_sync(lambda: sql("select from jobs where worker = 'ping' and state = 'completed'"))

    assert result_of("ping") == node.pid
    assert "is stopping" not in node.log
    node.terminate()
    assert node.wait() == 0


@pytest.mark.slow
def test_a_child_that_a_job_leaves_does_not_keep_a_stopped_node_from_exiting(node, app, board):
    app.enqueue_sync(NewJob.named("leaves_a_child"))
    (child,) = until_sync(lambda: board.notes("children"))
    node.signal(signal.SIGTERM)

    assert node.wait() == 0
    until_sync(lambda: not is_running(child))
