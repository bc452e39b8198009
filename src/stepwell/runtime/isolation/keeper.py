"""The process between a node and a runner. It is run as a script, and runs no user's code.

The node holds the other end of its lifeline, a socket. When that end closes, because the node wants
the job killed or has died itself, the keeper kills the runner. Once the runner has ended, for any
reason, the keeper kills whatever it left, and writes the exit status as the lifeline's last line.
"""

import ctypes
import json
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    lifeline, channel = map(int, sys.argv[1:3])
    # systemd signals every process of a service, and the node decides when jobs stop. A signal
    # that is handled, unlike one that is ignored, works as usual in the programs that a job runs.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    if sys.platform == "linux":
        # Orphans become children of this process, even those that have left the runner's group.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with open(lifeline, "rb", closefd=False) as orders:
        path = json.loads(orders.readline() or sys.exit())
    if runner := os.fork():
        os.close(channel)
        _keep(runner, lifeline)
    os.setpgid(0, 0)
    sys.path[:] = path
    from stepwell.runtime.isolation.runner import serve

    serve(channel, lifeline)


def _keep(runner: int, lifeline: int) -> None:
    def kill_when_cut() -> None:
        with suppress(OSError):
            os.read(lifeline, 1)
        _kill(runner)

    threading.Thread(target=kill_when_cut, daemon=True).start()
    while (ended := os.wait())[0] != runner:
        pass
    _kill(-runner)
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for child in _children():
                    _kill(child)
                os.wait()
    with suppress(OSError):
        os.write(lifeline, b"\n%d" % os.waitstatus_to_exitcode(ended[1]))
    os._exit(0)


def _children() -> list[int]:
    found = []
    for process in Path("/proc").iterdir():
        with suppress(OSError, IndexError, ValueError):
            parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1]
            if int(parent) == os.getpid():
                found.append(int(process.name))
    return found


def _kill(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    main()
