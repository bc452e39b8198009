"""Blocking calls under real gunicorn and uWSGI: threaded, green and forking."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

import stepwell
from tests.support.processes import is_running
from tests.support.waiting import until_sync

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
PLUGIN = Path(f"/usr/lib/uwsgi/plugins/python3{sys.version_info.minor}_plugin.so")
OURS = """
    select pid from pg_stat_activity
    where datname = current_database() and application_name = 'stepwell'
"""


def gunicorn(flags, socket_fd):
    options = f"--bind fd://{socket_fd} --pythonpath {HERE} {flags}"
    return [sys.executable, "-m", "gunicorn", *options.split(), "web_site"]


def uwsgi(flags, socket_fd):
    if program := shutil.which("uwsgi", path=sysconfig.get_path("scripts")):
        command = [program]
    elif PLUGIN.exists():
        command = ["uwsgi", "--plugin", PLUGIN]
    else:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no uWSGI for this Python")
    for folder in (HERE, Path(stepwell.__file__).parents[1], sysconfig.get_path("purelib")):
        command += ["--pythonpath", folder]
    options = f"--http-socket fd://{socket_fd} --master --need-app --disable-logging {flags}"
    return [*command, *options.split(), "--module", "web_site"]


class Site:
    def __init__(self, server, flags, env, folder):
        self.folder = folder
        with socket.create_server(("127.0.0.1", 0), backlog=128) as listener:
            self._url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            self._process = subprocess.Popen(
                server(flags, listener.fileno()),
                cwd=folder,
                env=os.environ | env | {"HOME": str(folder)},
                stdin=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )

    def get(self, path):
        reply = httpx.get(f"{self._url}/{path}", timeout=60, trust_env=False, verify=False)
        return reply.raise_for_status().text

    def kill(self):
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


@pytest.fixture
def serve(url, schema):
    with ExitStack() as stack:

        def serve(server, flags, **env):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stepwell-site-")))
            folder.chmod(0o711)
            site = Site(server, flags, {"SITE_URL": url, "SITE_SCHEMA": schema, **env}, folder)
            stack.callback(site.kill)
            return site

        yield serve


@pytest.mark.parametrize(
    ("server", "flags", "calls_at_import"),
    [
        (gunicorn, "-w 2", ""),
        (gunicorn, "-w 2 --preload", "yes"),
        (gunicorn, "-w 2 --threads 4", "yes"),
        (gunicorn, "-w 2 --threads 4 --preload", "yes"),
        (uwsgi, "-p 2", "yes"),
        (uwsgi, "-p 2 --threads 4", "yes"),
    ],
)
def test_each_worker_gets_its_own_answers(serve, sql, server, flags, calls_at_import):
    site = serve(server, flags, SITE_CALLS_AT_IMPORT=calls_at_import)
    names = [f"job{number}" for number in range(24)]
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(site.get, [f"work/{name}" for name in names])) == names
    assert len(sql(OURS)) <= 2 * 2 + 1


@pytest.mark.parametrize("flags", ["", "--preload"], ids=["patched first", "patched later"])
def test_a_greenlet_that_waits_holds_up_no_other(serve, app, sql, flags):
    site = serve(gunicorn, f"-k gevent {flags}", SITE_CALLS_AT_IMPORT="yes")
    assert site.get("work/first") == "first"
    sql(f"select pg_terminate_backend(pid, 5000) from ({OURS}) idle")
    assert site.get("work/second") == "second"

    with ThreadPoolExecutor(31) as threads, ExitStack() as stack:
        stack.callback(site.kill)
        waits = threads.map(site.get, ["wait/slow"] * 30)
        until_sync(lambda: app.jobs.count_sync(worker="slow") == 30)
        with sql.connect() as holder:
            holder.execute("lock table signals")
            sending = threads.submit(site.get, "signal/go")
            until_sync(lambda: sql(f"{OURS} and wait_event_type = 'Lock'"))
            assert site.get("echo/free") == "free"
            assert len(sql(OURS)) <= 2 + 1  # This test's own app has one.
        assert sending.result() == "True"
        app.jobs.cancel_many_sync(worker="slow")
        assert set(waits) == {"cancelled"}


@pytest.mark.parametrize(("server", "flags"), [(gunicorn, "-k gevent"), (uwsgi, "-p 2")])
def test_the_embedded_server_starts_at_the_first_calls_and_ends_with_the_site(serve, server, flags):
    site = serve(server, flags, SITE_EMBEDDED="yes")
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(site.get, ["work/first"] * 4)) == ["first"] * 4
    postmaster = int(next(site.folder.rglob("postmaster.pid")).read_text().split()[0])
    site.kill()
    until_sync(lambda: not is_running(postmaster))
