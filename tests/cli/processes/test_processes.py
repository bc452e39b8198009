"""`stepwell worker` with real children, real signals and its health check."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from psycopg.conninfo import make_conninfo

from stepwell import App, NewJob
from stepwell.testing.collector import Collector
from tests.support.processes import is_running, status_of
from tests.support.waiting import until_sync

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

SHOP = """
    import asyncio, ctypes, logging, os, time
    from pathlib import Path
    from stepwell import App, Job

    app = App(lease=2, poll=0.1, grace=100, embedded=True)
    with open("pids", "a") as pids:
        print(os.getpid(), file=pids)

    @app.worker
    async def version(job: Job) -> int:
        return 1

    @app.worker
    async def gated(job: Job, blocking: bool = False) -> None:
        Path("started").touch()
        while not Path("gate").exists():
            time.sleep(0.02) if blocking else await asyncio.sleep(0.02)

    @app.worker
    def freezes(job: Job) -> None:
        ctypes.PyDLL(None).sleep(600)  # A call through PyDLL keeps the GIL.

    @app.worker
    def forks(job: Job) -> None:
        job.transaction_sync().execute("select pg_advisory_xact_lock(1)")
        if os.fork() == 0:
            Path("started").touch()
        while not Path("gate").exists():
            time.sleep(0.02)

    @app.worker
    async def leak(job: Job) -> None:
        error = ValueError("postgresql://me:s3cret@db/shop")
        logging.getLogger("shop").info("two\\nlines", exc_info=error)
        raise error
"""


class Command:
    """A worker command that leads a process group, as at a terminal."""

    def __init__(self, folder, arguments, variables):
        self.folder = folder
        with (folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "stepwell", "worker", "shop:app", *arguments],
                cwd=folder,
                env=os.environ | variables,
                stderr=log,
                start_new_session=True,
            )

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def pids(self):
        """Of every process that has imported the app."""
        file = self.folder / "pids"
        return [int(pid) for pid in file.read_text().split()] if file.exists() else []

    def logged(self, text, times=1):
        until_sync(lambda: self.log.count(text) >= times, 60)

    def health(self, status):
        """The first report with this status."""
        port = until_sync(lambda: re.search(r"127\.0\.0\.1, port (\d+)", self.log), 60)[1]
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
            return until_sync(
                lambda: (reply := client.get("/")).status_code == status and reply.json(), 60
            )

    def hold_a_job(self, app, **arguments):
        app.enqueue_sync(NewJob.named("gated", arguments))
        until_sync((self.folder / "started").exists, 60)

    def open_gate(self):
        (self.folder / "gate").touch()

    def end(self):
        for pid in self.pids:
            if status_of(pid)[1:] == [str(self.process.pid)]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self.open_gate()
        self.process.kill()
        self.process.wait()
        print(self.log)  # pytest shows it on failure.


@pytest.fixture
def start(cli):
    cli.write("shop.py", SHOP)
    started = []

    def start(*arguments, **variables):
        started.append(Command(cli.folder, arguments, variables))
        return started[-1]

    yield start
    for command in started:
        command.end()


@pytest.mark.slow
def test_a_child_that_dies_is_replaced_and_one_port_answers_for_all(start, flags, app, sql):
    command = start("--processes", "2", "--health-port", "0", *flags)
    assert len(command.health(200)["nodes"]) == 2
    first, second = command.pids

    os.kill(first, signal.SIGKILL)
    assert [node["ok"] for node in command.health(503)["nodes"]] == [False, True]
    names = [node["node"] for node in command.health(200)["nodes"]]
    assert [int(name.rpartition(":")[2]) for name in names] == [command.pids[2], second]

    command.process.terminate()
    assert command.process.wait(30) == 0
    assert not any(map(is_running, command.pids))


@pytest.mark.parametrize("to", ["group", pytest.param("every process", marks=pytest.mark.slow)])
def test_one_signal_to_many_processes_counts_once(start, flags, app, sql, to):
    command = start("--processes", "1", "--health-port", "0", *flags)
    command.hold_a_job(app)
    if to == "group":
        os.killpg(command.process.pid, signal.SIGINT)
    else:
        for pid in (command.process.pid, *command.pids):
            os.kill(pid, signal.SIGTERM)
    until_sync(lambda: "draining" in command.health(503)["nodes"][0]["problems"])
    command.open_gate()

    assert command.process.wait(30) == 0
    assert sql.states() == {"completed": 1}


@pytest.mark.slow
def test_a_second_signal_releases_the_childrens_jobs(start, flags, app, sql):
    command = start("--processes", "1", *flags)
    command.hold_a_job(app)
    command.process.terminate()
    command.logged("is stopping")
    command.process.terminate()

    assert command.process.wait(30) == 0
    assert sql.states() == {"available": 1}


@pytest.mark.slow
def test_a_child_shows_no_password_and_drains_when_orphaned(start, url, schema, app, sql):
    url = make_conninfo(url, password="s3cret")
    command = start(
        *("--processes", "1", "--log-level", "debug", "--schema", schema),
        *("--database-url", url, "--listen-url", url),
    )
    command.hold_a_job(app)
    (child,) = command.pids
    shown = Path(f"/proc/{child}/cmdline").read_text()
    command.process.kill()
    command.logged("is stopping")
    command.open_gate()

    until_sync(lambda: not is_running(child))
    assert sql.states() == {"completed": 1}
    assert "shop:app" in shown
    assert "s3cret" not in shown + command.log


@pytest.mark.parametrize(
    ("source", "code", "message"),
    [
        ("def broken(:", 2, "shop.py, line 1"),
        pytest.param(SHOP, 1, "stepwell migrate", marks=pytest.mark.slow),
        pytest.param("import os; os.kill(os.getpid(), 9)", 1, "signal 9", marks=pytest.mark.slow),
    ],
    ids=["bad module", "unmigrated", "crash"],
)
def test_children_that_cannot_start_end_the_command_with_one_message(
    cli, url, source, code, message
):
    cli.write("shop.py", source)
    ended = cli("worker", "shop:app", "--processes", "3", "--database-url", url)
    assert message in ended.complaint(code)


@pytest.mark.slow
def test_a_child_that_keeps_dying_is_replaced_ever_more_slowly(start, flags):
    command = start("--processes", "1", *flags)
    for count, pause in enumerate(("0.25", "0.5"), 1):
        command.logged("is serving", count)
        os.kill(command.pids[-1], signal.SIGKILL)
        command.logged(f"another starts in {pause} s")
    command.process.terminate()

    assert command.process.wait(30) == 0


@pytest.mark.slow
def test_a_signal_ends_a_child_whose_import_hangs(start, cli, flags):
    cli.write("shop.py", SHOP + "    time.sleep(60)")
    command = start("--processes", "2", *flags)
    until_sync(lambda: command.pids, 60)
    command.process.terminate()

    assert (command.process.wait(30), command.log) == (0, "")


@pytest.mark.slow
def test_a_frozen_child_fails_the_check_until_it_thaws(start, cli, flags):
    cli.write("shop.py", SHOP.replace("lease=2", "lease=60"))
    command = start("--processes", "1", "--health-port", "0", *flags)
    command.health(200)
    os.kill(command.pids[0], signal.SIGSTOP)
    assert "has not answered" in command.health(503)["nodes"][0]["problems"]["running"]
    os.kill(command.pids[0], signal.SIGCONT)
    assert command.health(200)["ok"]


@pytest.mark.slow
def test_a_job_that_holds_the_gil_is_discarded_and_the_one_beside_it_is_not(
    start, cli, flags, app, sql
):
    cli.write("shop.py", SHOP.replace("lease=2", "lease=1"))
    beside = app.enqueue_sync(NewJob.named("gated", max_attempts=1))
    guilty = app.enqueue_sync(NewJob.named("freezes"))
    sql("update live_jobs set rescues = 3 where id = %s", guilty.id)  # It saves three rounds.
    command = start("--processes", "1", *flags)
    command.logged("longer than its lease, and is killed")
    command.open_gate()

    assert app.jobs.wait_sync(guilty.id, 90).state == "discarded"
    assert app.jobs.wait_sync(beside.id, 30).state == "completed"
    assert not is_running(command.pids[0])


def test_a_forked_child_that_outlives_its_node_keeps_no_lock_and_no_port(start, flags, app, sql):
    command = start("--health-port", "0", *flags)
    app.enqueue_sync(NewJob.named("forks"))
    until_sync((command.folder / "started").exists, 60)
    command.process.kill()
    command.process.wait()

    until_sync(lambda: sql.value("select pg_try_advisory_xact_lock(1)"))
    socket.create_server(("127.0.0.1", int(re.search(r"port (\d+)", command.log)[1]))).close()


@pytest.mark.slow
def test_the_check_answers_while_the_event_loop_is_blocked(start, cli, flags, app):
    command = start("--health-port", "0", *flags)
    command.hold_a_job(app, blocking=True)
    assert command.pids == [command.process.pid]
    assert "loop is blocked" in command.health(503)["nodes"][0]["problems"]["exchange"]

    port = re.search(r"port (\d+)", command.log)[1]
    assert "--health-port" in cli("worker", "shop:app", "--health-port", port, *flags).complaint(2)
    command.open_gate()
    assert command.health(200)["ok"]


@pytest.mark.slow
def test_reload_survives_a_syntax_error_and_keeps_the_embedded_server(start, cli, monkeypatch):
    command = start("--reload")
    command.logged("is serving")
    postmaster = (cli.folder / ".stepwell/postgres/data/postmaster.pid").read_text().split()[0]

    cli.write("shop.py", "def broken(:")
    command.logged("waiting for a Python file to change")
    assert "SyntaxError" in command.log
    assert is_running(postmaster)
    cli.write("shop.py", SHOP.replace("return 1", "return 2"))
    command.logged("is serving", times=2)

    monkeypatch.chdir(cli.folder)
    client = App(embedded=True)
    assert client.jobs.wait_sync(client.enqueue_sync(NewJob.named("version")).id, 60).result == 2
    client._core.database.address.server.close()
    command.process.send_signal(signal.SIGINT)
    assert command.process.wait(30) == 0
    until_sync(lambda: not is_running(postmaster))


@pytest.mark.slow
def test_json_logs_are_one_object_a_line_with_ids_and_no_password(start, flags, app):
    job = app.enqueue_sync(NewJob.named("leak", max_attempts=1))
    with Collector() as collector:
        command = start(
            *("--processes", "1", "--log-format", "json", *flags),
            OTEL_EXPORTER_OTLP_ENDPOINT=collector.url,
        )
        app.jobs.wait_sync(job.id, 60)
        command.process.terminate()
        assert command.process.wait(30) == 0

    entries = [json.loads(line) for line in command.log.splitlines()]
    assert all({"time", "level", "logger", "message"} <= set(entry) for entry in entries)
    (own,) = [entry for entry in entries if entry["logger"] == "shop"]
    assert (own["message"], own["level"], own["job_id"]) == ("two\nlines", "info", job.id)
    assert own["trace_id"] in [span.trace_id for span in collector.spans]
    assert "ValueError: postgresql://me:***@db/shop" in own["exception"]
    assert "s3cret" not in command.log


def test_text_logs_name_the_job_and_hide_passwords(start, flags, app):
    job = app.enqueue_sync(NewJob.named("leak", max_attempts=1))
    command = start(*flags)
    command.logged("me:***@db")
    assert f"INFO shop [job_id={job.id}]: two\n  lines" in command.log
    assert "s3cret" not in command.log
