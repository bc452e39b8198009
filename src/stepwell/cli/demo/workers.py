"""The demo's `stepwell worker` processes."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from stepwell.errors import StepwellError

MODEL_VARIABLE = "STEPWELL_DEMO_MODEL"
BASE_URL_VARIABLE = "STEPWELL_DEMO_BASE_URL"


@dataclass(frozen=True)
class WorkerProcess:
    label: str
    process: subprocess.Popen[bytes]
    log: IO[bytes]

    def connect_to(self, url: str) -> None:
        self.require_alive()
        assert self.process.stdin is not None
        self.process.stdin.write(f"{url}\n".encode())

    def is_node(self, name: str) -> bool:
        return name.endswith(f":{self.process.pid}")

    def require_alive(self) -> None:
        if (code := self.process.poll()) is not None:
            self.log.seek(0)
            last_words = self.log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise StepwellError(f"worker {self.label} ended with code {code}: {last_words}")


@contextmanager
def worker_process(label: str, variables: Mapping[str, str]) -> Iterator[WorkerProcess]:
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [sys.executable, "-m", "stepwell", "worker", "stepwell.cli.demo.node:app"],
            cwd="/",  # Keeps a file in the user's folder from shadowing a module.
            bufsize=0,
            env={**os.environ, **variables},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Only the demo gets Ctrl-C, and it then cleans up in order.
        ) as process,
    ):
        try:
            yield WorkerProcess(label, process, log)
        finally:
            process.kill()
            process.wait()
