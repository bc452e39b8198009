"""A child process, as its supervisor sees it.

The two share a socket. The supervisor sends the assignment, which keeps passwords off the command
line, and then one byte for each order to stop. The child sends health reports, one to a line.
"""

import asyncio
import json
import logging
import math
import os
import pickle
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from stepwell.cli.processes.assignment import Assignment
from stepwell.cli.processes.health_port import not_running
from stepwell.runtime.node.health import Health
from stepwell.runtime.wording import ending

logger = logging.getLogger("stepwell")

REPORT_EVERY = 0.25
_SILENT_AFTER = 3
_SECONDS_TO_RELEASE = 10
_SECONDS_TO_EXIT = 30


class Child:
    @classmethod
    async def spawn(cls, assignment: Assignment) -> Self:
        ours, theirs = socket.socketpair()
        with theirs:
            reader, writer = await asyncio.open_connection(sock=ours, limit=2**24)
            writer.write(pickle.dumps(assignment))
            # The target is passed only to show in `ps`. A new session keeps Ctrl-C from the child.
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", __package__, assignment.target, str(theirs.fileno())),
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        return cls(process, reader, writer)

    def __init__(
        self,
        process: asyncio.subprocess.Process,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self.pid = process.pid
        self.embedded: Path | None = None
        self.is_retiring = False
        """Whether its node has passed its quota."""
        self.silent_node: str | None = None
        """The name of its node, once it has been killed for its silence."""
        self._process = process
        self._writer = writer
        self._health: Health | None = None
        self._heard_at = 0.0
        self._lease = math.inf
        self._orders = 0
        self._has_started_or_ended = asyncio.Event()
        self._is_replaceable = asyncio.Event()
        self._life = asyncio.create_task(self._live(reader))

    @property
    def is_starting(self) -> bool:
        return not self._has_started_or_ended.is_set()

    @property
    def is_serving(self) -> bool:
        return self._health is not None and self._process.returncode is None

    def health(self) -> Health:
        if (status := self._process.returncode) is not None:
            return not_running(f"process {self.pid} {ending(status)}")
        if self._health is None:
            return not_running(f"process {self.pid} is starting")
        if (silence := time.monotonic() - self._heard_at) > _SILENT_AFTER:
            problem = f"process {self.pid} has not answered for {silence:.0f} s"
            return Health(self._health.node, {"running": problem}, {})
        return self._health

    async def started(self) -> bool:
        """Waits until the child's node runs or the child ends. Returns whether the node started."""
        await self._has_started_or_ended.wait()
        return self._health is not None

    async def ended(self) -> int:
        return await asyncio.shield(self._life)

    async def replaceable(self) -> None:
        """Waits until the child has ended, or has been retiring for its whole grace period."""
        await self._is_replaceable.wait()

    def stop(self, times: int) -> None:
        """Sends stop orders until `times` have been sent: one to drain, two to release the jobs."""
        while self._orders < min(times, 2) and not self._writer.is_closing():
            self._orders += 1
            self._writer.write(b".")
            if self._orders == 2:
                loop = asyncio.get_running_loop()
                loop.call_later(_SECONDS_TO_RELEASE, self._kill, "does not stop")

    def _kill(self, why: str) -> None:
        if self._process.returncode is None:
            logger.warning("process %d %s, and is killed", self.pid, why)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)  # Its jobs' processes are in its group.

    async def _kill_when_silent(self) -> None:
        """A child that is silent for a lease has lost its jobs, and may never run another."""
        # Silence is measured by counting checks, so that a pause of the whole machine is not
        # held against the child.
        silence, heard_at = 0.0, self._heard_at
        while silence <= max(self._lease, _SILENT_AFTER):
            await asyncio.sleep(REPORT_EVERY)
            silence = silence + REPORT_EVERY if self._heard_at == heard_at else 0
            heard_at = self._heard_at
        self.silent_node = None if self._health is None else self._health.node
        self._kill(f"has not answered for {silence:.0f} s, which is longer than its lease")

    async def _live(self, reader: asyncio.StreamReader) -> int:
        reading = asyncio.create_task(self._read_reports(reader))
        watching = asyncio.create_task(self._kill_when_silent())
        status = await self._process.wait()
        watching.cancel()
        # The last reports may be unread. The wait is bounded, since a process that the child forked
        # can hold the socket open for ever.
        await asyncio.wait([reading], timeout=REPORT_EVERY)
        reading.cancel()
        self._writer.close()
        self._has_started_or_ended.set()
        self._is_replaceable.set()
        return status

    async def _read_reports(self, reader: asyncio.StreamReader) -> None:
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                self._take_report(json.loads(await reader.readuntil()))

    def _take_report(self, report: dict[str, Any]) -> None:
        loop, health = asyncio.get_running_loop(), Health(**report["health"])
        if _has_stopped(health) and not _has_stopped(self._health):
            # Python waits at exit for the threads that jobs have left.
            loop.call_later(_SECONDS_TO_EXIT, self._kill, "does not exit")
        if report["retiring"] and not self.is_retiring:
            self.is_retiring = True
            loop.call_later(report["grace"], self._is_replaceable.set)
        self._heard_at, self._health, self._lease = time.monotonic(), health, report["lease"]
        self.embedded = report["embedded"] and Path(report["embedded"])
        self._has_started_or_ended.set()


def _has_stopped(health: Health | None) -> bool:
    return health is not None and "running" in health.problems
