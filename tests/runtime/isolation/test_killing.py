"""An isolated job is really stopped, and its crash costs only its own attempt."""

import os
import signal
import sys

import pytest

from stepwell import NewJob
from tests.runtime.isolation.isolated_app import crashes, meets, runs_away, where
from tests.support.processes import is_running, status_of
from tests.support.waiting import until, until_sync

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

APP = "tests.runtime.isolation.isolated_app:app"


def all_gone(board):
    return not any(is_running(pid) for pids in board.notes("pids") for pid in pids)


@pytest.mark.slow
async def test_a_timeout_kills_the_job_and_all_its_children(app, run, board):
    async with app.running() as node:
        job = await run(runs_away.new(str(board.folder)).options(timeout=1))
        assert (job.state, job.errors[0].type) == ("discarded", "TimeoutError")
        assert board.notes("pids")
        await until(lambda: all_gone(board))
        assert node.health().ok


@pytest.mark.slow
@pytest.mark.parametrize("by", ["cancel", "lost claim", "shutdown"])
async def test_so_does_every_other_interruption(app, sql, board, by):
    async with app.running():
        ref = await runs_away.enqueue(str(board.folder))
        await until(lambda: board.notes("pids"))
        if by != "shutdown":
            await app.jobs.cancel(ref.id) if by == "cancel" else sql(
                "update live_jobs set token = 1, node = null"
            )
            await until(lambda: all_gone(board))

    assert all_gone(board)
    if by == "shutdown":
        assert sql("select state, attempt from jobs") == [("available", 0)]


@pytest.mark.slow
def test_the_job_and_its_children_die_with_their_node(nodes, app, board):
    node = nodes.start(APP)
    app.enqueue_sync(runs_away.new(str(board.folder)))
    until_sync(lambda: board.notes("pids"))
    node.kill()

    until_sync(lambda: all_gone(board))


@pytest.mark.slow
def test_a_stop_signal_to_every_process_does_not_kill_the_job(nodes, app, board):
    nodes.start(APP)
    ref = app.enqueue_sync(NewJob.named("meets", {"folder": str(board.folder)}))
    (runner,) = until_sync(lambda: board.notes("pids"))
    for pid in (runner, int(status_of(runner)[1])):
        os.kill(pid, signal.SIGTERM)
    board.open()

    job = app.jobs.wait_sync(ref.id, 30)
    assert (job.state, job.attempt) == ("completed", 1)


@pytest.mark.slow
async def test_a_crash_fails_one_attempt_and_says_what_happened(app, run, board):
    async with app.running():
        beside = await meets.enqueue(str(board.folder))
        await until(lambda: board.notes("pids"))
        jobs = [await run(crashes.new(how)) for how in ("segfault", "exit", "kill")]
        board.open()
        beside = await app.jobs.wait(beside.id, timeout=30)

    assert (beside.state, beside.attempt) == ("completed", 1)
    assert {(job.state, job.attempt, job.errors[0].type) for job in jobs} == {
        ("discarded", 1, "ProcessDied")
    }
    segfault, exited, killed = (job.errors[0] for job in jobs)
    assert "SIGSEGV" in segfault.message
    assert "in crashes" in segfault.traceback
    assert "exited with status 3" in exited.message
    assert "SIGKILL" in killed.message
    assert "memory" in killed.message


@pytest.mark.slow
async def test_jobs_run_side_by_side_in_processes_that_are_reused(app, run, board):
    async with app.running():
        refs = await app.enqueue_many([meets.new(str(board.folder))] * 2)
        await until(lambda: len(board.notes("pids")) == 2)
        board.open()
        for ref in refs:
            await app.jobs.wait(ref.id, timeout=30)
        first = set(board.notes("pids"))
        assert len(first - {os.getpid()}) == 2
        assert {(await run(where.new())).result for _ in range(4)} <= first

        for pid in first:  # A process that dies while idle costs no job anything.
            os.kill(pid, signal.SIGKILL)
        await until(lambda: not any(map(status_of, first)))
        last = await run(where.new())

    assert last.state == "completed"
    assert not is_running(last.result)
