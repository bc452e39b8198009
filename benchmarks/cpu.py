"""The CPU seconds that a trial's own process and the PostgreSQL server use over a stretch."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.observer import Observer


@asynccontextmanager
async def cpu_used(observer: Observer) -> AsyncIterator[dict[str, float]]:
    """The figures are there once the block has ended."""
    postmaster = psutil.Process(await observer.value("select pg_backend_pid()")).parent()
    used: dict[str, float] = {}
    postgres, node = server_seconds(postmaster), time.process_time()
    yield used
    used["node_cpu_s"] = time.process_time() - node
    used["postgres_cpu_s"] = server_seconds(postmaster) - postgres


def server_seconds(postmaster: psutil.Process) -> float:
    """Of all its processes, with those that have ended."""
    seconds = 0.0
    for process in (postmaster, *postmaster.children()):
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            seconds += own_seconds(process)
    ended = postmaster.cpu_times()
    return seconds + ended.children_user + ended.children_system


def own_seconds(process: psutil.Process) -> float:
    # psutil counts in hundredths of a second, which is too coarse for an idle server.
    if Path("/proc/self/schedstat").exists():
        return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9
    return sum(process.cpu_times()[:2])
