"""Processes that outlive their parent, and are identified by the lock that they hold.

A process id alone is not enough: it may belong to a zombie, or to another program after a reboot.
"""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any

from .locks import is_held

POLL_INTERVAL = 0.01
STOP_TIMEOUT = 30


def launch(command: Sequence[str | Path], lock: FileIO, log: Path, **options: Any) -> None:
    """Start a process that inherits `lock`, as do its children, and write its id to the lock file.

    Starting it through a shell leaves no child to reap, and the new session shields it from Ctrl-C.
    """
    lock.truncate(0)
    with log.open("ab") as output:
        subprocess.run(
            ["/bin/sh", "-c", '"$@" >&2 & echo $!', "sh", *command],
            stdin=subprocess.DEVNULL,
            stdout=lock,
            stderr=output,
            pass_fds=[lock.fileno()],
            start_new_session=True,
            check=True,
            **options,
        )


def stop_postgres(lock: FileIO, *, immediate: bool = False) -> None:
    """Stop the server, and return once it and all its backends are gone."""
    requests = [signal.SIGQUIT] if immediate else [signal.SIGINT, signal.SIGQUIT]
    if not any(_signal_until_gone(lock, request) for request in requests):
        raise TimeoutError(f"PostgreSQL (process {_process_id(lock)}) did not stop: kill it")


def _signal_until_gone(lock: FileIO, request: signal.Signals) -> bool:
    deadline = time.monotonic() + STOP_TIMEOUT
    while is_held(lock):
        if time.monotonic() > deadline:
            return False
        # The signal is repeated, because a server that has only just been launched ignores it.
        if process_id := _process_id(lock):
            with suppress(ProcessLookupError):
                os.kill(process_id, request)
        time.sleep(POLL_INTERVAL)
    return True


def _process_id(lock: FileIO) -> int | None:
    written = os.pread(lock.fileno(), 32, 0)
    return int(written) if written else None
