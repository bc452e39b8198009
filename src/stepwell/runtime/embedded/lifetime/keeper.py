"""The process that stops a shared server when its last user is gone, even by `kill -9`."""

import fcntl
import os
import signal
import sys
from io import FileIO
from pathlib import Path

from .daemon import launch, stop_postgres
from .layout import Layout
from .locks import open_lock, try_lock


def ensure_keeper(layout: Layout) -> None:
    with open_lock(layout.keeper_lock) as lock:
        if try_lock(lock):
            python = [_interpreter(), "-E", "-S", "-B", "-m", "lifetime.keeper"]
            command = [*python, str(layout.directory), str(lock.fileno())]
            launch(command, lock, layout.log, cwd=Path(__file__).parent.parent)


def _interpreter() -> str:
    # In a program that embeds Python, such as uWSGI, sys.executable is that program.
    installed = Path(sys.base_exec_prefix, "bin", f"python3.{sys.version_info.minor}")
    return str(installed) if installed.exists() else sys.executable


def keep(layout: Layout, keeper_lock: FileIO) -> None:
    # Open both files now, so that the server is stopped even if its folder is deleted meanwhile.
    with FileIO(layout.users_lock, "r+") as users, FileIO(layout.server_lock, "r+") as server:
        fcntl.flock(users, fcntl.LOCK_EX)
        # The keeper's lock is released before `users`, so the next user launches another keeper.
        with keeper_lock:
            stop_postgres(server)
            layout.tidy()


if __name__ == "__main__":
    # A signal meant for every Python process must not leave the server without its keeper.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.chdir("/")
    keep(Layout(Path(sys.argv[1])), FileIO(int(sys.argv[2])))
