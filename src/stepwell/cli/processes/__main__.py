"""A child process: one node, with a socket to its supervisor. `child.py` is the other end."""

import gc
import json
import pickle
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict

from stepwell.cli.failures import reporting
from stepwell.cli.processes.assignment import Assignment
from stepwell.cli.processes.child import REPORT_EVERY
from stepwell.cli.processes.foreground import SignalledNode
from stepwell.runtime.app import App, core_of
from stepwell.runtime.concurrency import forks


class Supervised:
    def __init__(self, line: socket.socket) -> None:
        line.set_inheritable(False)
        forks.withhold(line)
        self._line = line
        self._orders = line.makefile("rb")
        self._assignment: Assignment = pickle.load(self._orders)
        self._node = SignalledNode(self._assignment.quota)
        self._reporting = threading.Lock()
        self._app: App | None = None

    def run(self) -> None:
        threading.Thread(target=self._follow_orders, daemon=True).start()
        self._app = self._assignment.load()
        self._assignment.run(self._app, self._node, self._begin_reports)
        if self._node.health() is not None:
            self._report()  # A node can pass its quota and stop between two reports.

    def _follow_orders(self) -> None:
        with suppress(OSError):
            while self._orders.read(1):
                self._stop("supervisor")
        self._stop("orphaned")  # However the supervisor dies, the kernel closes its end.

    def _stop(self, source: str) -> None:
        self._node.request_stop(source)
        if self._app is None:  # An import may take for ever, and no job is held yet.
            signal.raise_signal(signal.SIGTERM)

    def _begin_reports(self) -> None:
        # Report before any job runs, or a job that kills the process would look like a failed
        # start.
        self._report()
        threading.Thread(target=self._keep_reporting, daemon=True).start()

    def _keep_reporting(self) -> None:
        while True:
            time.sleep(REPORT_EVERY)
            self._report()

    def _report(self) -> None:
        health = self._node.health()
        assert health is not None
        assert self._app is not None
        database = core_of(self._app).database
        server, quota = database.address.server, self._assignment.quota
        report = {
            "health": asdict(health),
            "lease": database.settings.lease,
            "grace": database.settings.grace,
            "retiring": quota is not None and quota.passed is not None,
            "embedded": server and str(server.directory),
        }
        with self._reporting, suppress(OSError):
            self._line.sendall(f"{json.dumps(report)}\n".encode())


if __name__ == "__main__":
    gc.freeze()  # As in the command's `main`.
    with reporting():
        Supervised(socket.socket(fileno=int(sys.argv[-1]))).run()
