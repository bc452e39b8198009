"""How much a node may run and grow before its process is replaced."""

import os
import resource
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_MIB = 2**20


@dataclass
class Quota:
    max_jobs: int | None
    max_memory: int | None
    """In bytes, for the node's process and for each of its runners."""
    started: int = 0
    passed: str | None = None
    """What the node has passed. Once set, it stays."""

    def check(self, runners: Iterable[int]) -> None:
        # A process that is too large from the start still runs a job, or none would ever run.
        if self.passed is not None or not self.started:
            return
        if self.max_jobs is not None and self.started >= self.max_jobs:
            self.passed = f"has started its limit of {self.max_jobs:,} jobs"
        elif self.max_memory is not None:
            used = max(map(_resident_bytes, (os.getpid(), *runners)))
            if used > self.max_memory:
                limit = self.max_memory / _MIB
                self.passed = f"uses {used / _MIB:,.0f} MiB, past its limit of {limit:,.0f} MiB"


def _resident_bytes(pid: int) -> int:
    try:
        return int(Path(f"/proc/{pid}/statm").read_bytes().split()[1]) * resource.getpagesize()
    except OSError:
        # Without /proc, only the peak of this process is known.
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss if pid == os.getpid() else 0
        return peak if sys.platform == "darwin" else peak * 1024
