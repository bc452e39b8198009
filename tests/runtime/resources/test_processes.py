"""Resources in isolated jobs' processes, in forks and under the command."""

import os
import subprocess
import sys
import threading
from collections import defaultdict

import pytest

from stepwell import ConfigError, ResourceError
from stepwell.testing import Sandbox
from tests.runtime.resources import resource_app
from tests.runtime.resources.resource_app import app, breaks, first, forks, isolated
from tests.support.waiting import until_sync

LIFE = ["open first", "open second", "close second", "close first"]


@pytest.fixture
def events(tmp_path, monkeypatch):
    """Reads the events so far, by process."""
    (file := tmp_path / "events").touch()
    monkeypatch.setenv("EVENTS", str(file))

    def read():
        found = defaultdict(list)
        for line in file.read_text().splitlines():
            pid, event = line.split(" ", 1)
            found[int(pid)].append(event)
        return found

    return read


@pytest.fixture
def sandbox(url, schema, events):
    with Sandbox(app, url, schema) as sandbox:
        yield sandbox


@pytest.fixture
def command(url, schema, events):
    started = []

    def start(*words):
        words = [*words, "--database-url", url, "--schema", schema]
        started.append(
            subprocess.Popen(
                [sys.executable, "-m", "stepwell", *words],
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


TARGET = f"{resource_app.__name__}:app"


async def run(job):
    return await app.jobs.wait((await app.enqueue(job)).id, timeout=60)


@pytest.mark.slow
async def test_an_isolated_process_opens_its_own_and_reopens_them_if_one_breaks(sandbox, events):
    async with app.running():
        child, value = (await run(isolated.new())).result
        assert child == value != os.getpid()
        assert (await run(breaks.new())).state == "completed"
        assert events()[child] == LIFE[:2]
        assert (await run(isolated.new())).result == [child, child]
    assert events() == {os.getpid(): LIFE, child: [*LIFE[:2], "close first", *LIFE]}


@pytest.mark.slow
async def test_an_override_reaches_an_isolated_job_or_fails_it(sandbox, events):
    async with app.running():
        with first.override("fake"):
            child, value = (await run(isolated.new())).result
            assert (value, events()[child]) == ("fake", ["open second"])
    with first.override(threading.Lock()):
        message = r'override of the resource "first" cannot be copied.*cannot pickle'
        with pytest.raises(ResourceError, match=message):
            await sandbox.perform(isolated.new())
    assert sorted(each for each in events().values() if "open first" not in each) == [LIFE[1:3]] * 2


@pytest.mark.slow
async def test_a_node_does_not_start_if_its_isolated_process_cannot_open_one(
    sandbox, events, monkeypatch
):
    monkeypatch.setenv("WORKS_ONLY_IN", str(os.getpid()))
    with pytest.raises(ConfigError, match=r'process, the resource "second" failed to open: OSE'):
        async with app.running():
            pass
    assert list(events().values()) == [LIFE, [*LIFE[:2], "close first"]]


@pytest.mark.slow
def test_each_process_of_the_command_and_each_fork_has_its_own(sandbox, events, command):
    worker = command("worker", TARGET, "--processes", "2", "--queues", "default")
    node, fork = app.jobs.wait_sync(forks.enqueue_sync().id, 60).result
    until_sync(lambda: [*events().values()].count(LIFE[:2]) == 2, 60)
    worker.terminate()
    assert worker.wait(60) == 0

    lives = events()
    assert lives.pop(fork) == ["refused", *LIFE[:2], "its own", *LIFE[2:]]
    assert list(lives.values()) == [LIFE, LIFE]
    assert node in lives


@pytest.mark.slow
def test_a_signal_during_a_slow_open_stops_the_command(events, command, monkeypatch):
    monkeypatch.setenv("SLOW", "1")
    worker = command("worker", TARGET)
    until_sync(lambda: "open second" in events()[worker.pid], 60)
    worker.terminate()
    assert (worker.communicate(timeout=60), worker.returncode) == (("", ""), 0)
    assert events() == {worker.pid: [*LIFE[:2], "close first"]}


@pytest.mark.slow
def test_the_dashboard_opens_none(events, command):
    web = command("web", TARGET, "--port", "0")
    assert "the dashboard is at" in web.stdout.readline()
    assert events() == {}
