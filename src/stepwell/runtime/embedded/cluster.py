"""One PostgreSQL cluster in a folder: create it, start it, stop it."""

import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Literal

from psycopg import pq

from stepwell.errors import ConfigError
from stepwell.runtime.embedded.account import SystemUser
from stepwell.runtime.embedded.lifetime.daemon import POLL_INTERVAL, launch, stop_postgres
from stepwell.runtime.embedded.lifetime.layout import Layout
from stepwell.runtime.embedded.lifetime.locks import open_lock, try_lock
from stepwell.runtime.embedded.programs import find_programs

PORT = 5432  # The port only names the Unix socket.
START_TIMEOUT = 120
INITDB_OPTIONS = ("--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C")


class Cluster:
    """A PostgreSQL cluster that, once started, runs until `stop()`.

    `settings` are PostgreSQL's own settings, and apply from the next start.
    """

    def __init__(self, directory: Path, settings: Mapping[str, object] | None = None) -> None:
        self.directory = Path(directory).resolve()
        self.settings = dict(settings or {})
        self._layout = Layout(self.directory)
        self._account = SystemUser.for_server()

    @property
    def url(self) -> str:
        return f"postgresql:///postgres?host={self._layout.socket_folder}&port={PORT}&user=postgres"

    def start(self) -> str:
        """Start the server, creating the cluster if needed. Returns the URL once it is ready."""
        with explaining_failure(self.directory):
            self.directory.mkdir(parents=True, exist_ok=True)
            deadline = time.monotonic() + START_TIMEOUT
            launched = False
            while time.monotonic() < deadline:
                with open_lock(self._layout.server_lock) as lock:
                    if try_lock(lock):
                        if launched:
                            raise self._failure("did not start")
                        self._launch(lock)
                        launched = True
                    elif self._is_ready():
                        return self.url
                time.sleep(POLL_INTERVAL)
            raise self._failure(f"was not ready after {START_TIMEOUT} s")

    def stop(self, mode: Literal["fast", "immediate"] = "fast") -> None:
        """Stop the server.

        The `immediate` mode acts like a crash: the next start recovers from the write-ahead log.
        """
        if mode not in ("fast", "immediate"):
            raise ConfigError(f'the mode must be "fast" or "immediate", not {mode!r}')
        if self._layout.server_lock.exists():
            with open_lock(self._layout.server_lock) as lock:
                stop_postgres(lock, immediate=mode == "immediate")

    def destroy(self) -> None:
        """Stop the server and delete its folder."""
        self.stop("immediate")
        self._layout.remove()

    def _launch(self, lock: FileIO) -> None:
        lock.truncate(0)
        self._prepare_home()
        programs = find_programs(self._layout.data, self._account)
        if not self._layout.version_file.exists():
            self._create(programs, lock)
        self._account.make_private_folder(self._layout.socket_folder)
        self._forget_crashed_server()

        settings = {
            "listen_addresses": "",
            "unix_socket_directories": self._layout.socket_folder,
            "port": PORT,
            "max_connections": 300,
        } | self.settings
        options = [f"--{name}={value}" for name, value in settings.items()]
        command = [str(programs / "postgres"), "-D", str(self._layout.data.resolve()), *options]
        self._layout.log.touch(mode=0o600)
        self._layout.log.write_bytes(b"")
        launch(command, lock, self._layout.log, **self._account.process_options())

    def _prepare_home(self) -> None:
        home = self._layout.home
        if home.is_symlink() and not home.exists():
            raise ConfigError(
                f"{home} points to {home.readlink()}, which is gone: "
                f"restore it, or delete {self.directory} to start afresh"
            )
        if not home.exists():
            self._account.make_home(home)
        elif home.stat().st_uid != self._account.uid:
            raise ConfigError(
                f"{home} was made by another user: run stepwell as that user, or in another folder"
            )

    def _create(self, programs: Path, lock: FileIO) -> None:
        # The cluster is built in another folder and then renamed, so that an interrupted initdb is
        # never mistaken for a cluster.
        staging = self._layout.home.resolve() / "unfinished"
        shutil.rmtree(staging, ignore_errors=True)
        sync = ["--no-sync"] if self._layout.temporary_marker.exists() else []
        initdb = subprocess.run(
            [programs / "initdb", *INITDB_OPTIONS, *sync, staging],
            capture_output=True,
            pass_fds=[lock.fileno()],  # If we are killed, the next start waits for initdb.
            **self._account.process_options(),
        )
        if initdb.returncode != 0:
            said = initdb.stderr.decode(errors="replace").strip()
            raise ConfigError(f"{programs / 'initdb'} failed in {self.directory}:\n{said}")
        staging.rename(self._layout.data)

    def _forget_crashed_server(self) -> None:
        # We hold the lock, so the old server is gone. PostgreSQL itself would go by the process id
        # in these files, which may have been reused.
        if self._has_our_pid_file():
            (self._layout.socket_folder / f".s.PGSQL.{PORT}.lock").unlink(missing_ok=True)
            (self._layout.data / "postmaster.pid").unlink()

    def _has_our_pid_file(self) -> bool:
        """Whether the pid file is from a server that stepwell started, not one started by hand."""
        try:
            lines = (self._layout.data / "postmaster.pid").read_bytes().splitlines()
        except FileNotFoundError:
            return False
        return bytes(self._layout.socket_folder) in lines

    def _is_ready(self) -> bool:
        probe = f"{self.url}&connect_timeout=2".encode()
        return self._has_our_pid_file() and pq.PGconn.ping(probe) == pq.Ping.OK

    def _failure(self, what: str) -> ConfigError:
        log = self._layout.log
        ending = "\n".join(log.read_text(errors="replace").splitlines()[-8:])
        return ConfigError(f"the embedded server {what}. Its log, {log}, ends:\n{ending}")


@contextmanager
def explaining_failure(directory: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, subprocess.CalledProcessError) as error:
        raise ConfigError(
            f"the embedded server cannot run in {directory} ({error}): use a folder of your own, "
            "or set STEPWELL_DATABASE_URL to use another server"
        ) from error
