"""`--max-jobs` and `--max-memory` replace a process, and no job notices."""

from collections import Counter

import pytest

from stepwell import NewJob
from tests.support.processes import is_running
from tests.support.waiting import until_sync

SHOP = """
    import os, time
    from pathlib import Path
    from stepwell import App, Job

    app = App(grace=0.2, poll=0.1, queues={"default": 2})
    kept = []

    def grow(job: Job, mib: int = 0) -> int:
        kept.append(b"x" * (mib << 20))
        return os.getpid()

    app.worker(grow)
    app.worker(name="grow_apart", isolate="process", queue="apart")(grow)

    @app.worker
    def gated(job: Job) -> int:
        while not Path("gate").exists():
            time.sleep(0.02)
        return os.getpid()
"""


@pytest.fixture
def start(cli, flags):
    cli.write("shop.py", SHOP)
    started = []

    def start(*options):
        started.append(cli.start("worker", "shop:app", *options, *flags))

    yield start
    (cli.folder / "gate").touch()
    for command in started:
        command.terminate()
        ended = cli.finish(command)
        assert (ended.code, "WARNING" in ended.err) == (0, False), ended.err


def pid_of(app, ref):
    job = app.jobs.wait_sync(ref.id, 60)
    assert (job.state, job.attempt, list(job.errors)) == ("completed", 1, [])
    return job.result


@pytest.mark.parametrize(
    "processes", [(), pytest.param(("--processes", "2"), marks=pytest.mark.slow)]
)
def test_no_process_runs_more_than_its_number_of_jobs(start, app, processes):
    refs = app.enqueue_many_sync([NewJob.named("grow")] * 7)
    start("--max-jobs", "3", "--queues", "default", *processes)

    assert max(Counter(pid_of(app, ref) for ref in refs).values()) == 3


@pytest.mark.slow
def test_a_long_job_ends_in_its_old_process_while_a_new_one_serves(start, cli, app):
    long = app.enqueue_sync(NewJob.named("gated"))
    short = app.enqueue_sync(NewJob.named("grow"))
    start("--max-jobs", "1", "--queues", "default")
    new = pid_of(app, short)
    (cli.folder / "gate").touch()

    old = pid_of(app, long)
    assert old != new
    until_sync(lambda: not is_running(old))


@pytest.mark.slow
@pytest.mark.parametrize(("worker", "queue"), [("grow", "default"), ("grow_apart", "apart")])
def test_a_process_that_has_grown_runs_no_more_jobs(start, app, worker, queue):
    start("--max-memory", "250M", "--queues", queue)
    small, large, later = (
        pid_of(app, app.enqueue_sync(NewJob.named(worker, {"mib": mib}, queue=queue)))
        for mib in (0, 250, 0)
    )

    assert small == large != later


@pytest.mark.parametrize("size", ["500", "much", "-1G", "", "1e9"])
def test_a_size_that_cannot_be_meant_is_refused(run, size):
    assert "such as 500M" in run("worker shop:app", f"--max-memory={size}").complaint(2)
