"""A real PgBouncer in front of a test server. Import the `pgbouncer` fixture where it is used."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from stepwell.runtime.embedded.account import SystemUser
from tests.support.waiting import until_sync

PROGRAM = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")

CONFIGURATION = """
[databases]
* = host={host} port={port} user={user}

[pgbouncer]
unix_socket_dir = {folder}
listen_port = 6432
auth_type = any
"""


class PgBouncer:
    """Connect to `url` instead of the server. It listens on a socket in a private folder."""

    def __init__(self, url, folder, **settings):
        self._account = SystemUser.for_server()
        self._folder = Path(folder)
        os.chown(folder, self._account.uid, -1)
        text = CONFIGURATION.format(folder=folder, **conninfo_to_dict(url))
        for name, value in ({"pool_mode": "transaction"} | settings).items():
            text += f"{name} = {value}\n"
        (self._folder / "pgbouncer.ini").write_text(text)
        os.chown(self._folder / "pgbouncer.ini", self._account.uid, -1)
        self.url = make_conninfo(url, host=folder, port=6432)

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def start(self):
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [PROGRAM, self._folder / "pgbouncer.ini"],
                stderr=log,
                **self._account.process_options(),
            )
        until_sync(self._answers)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _answers(self):
        assert self._process.poll() is None, self.log
        try:
            psycopg.connect(self.url).close()
        except psycopg.OperationalError:
            return False
        return True


@pytest.fixture
def pgbouncer(url):
    """Call it, with any of PgBouncer's settings, to start one."""
    if PROGRAM is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("pgbouncer is not installed")
    with ExitStack() as stack:

        def start(server=url, **settings):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="stepwell-pooler-"))
            bouncer = PgBouncer(server, folder, **settings)
            stack.callback(bouncer.kill)
            bouncer.start()
            return bouncer

        yield start
