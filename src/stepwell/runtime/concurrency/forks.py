"""Keeping a process that a job forks away from the node's signals, sockets and event loop."""

import asyncio
import os
import signal
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn, Protocol

import psycopg

from stepwell.queue.db import connector


class Descriptor(Protocol):
    def fileno(self) -> int: ...


# The signals that programs handle in order to stop or reload.
_CONTROL_SIGNALS = (
    *(signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT),
    *(signal.SIGUSR1, signal.SIGUSR2),
)
_ALL_SIGNALS = signal.valid_signals()

_node_loops: list[asyncio.AbstractEventLoop] = []
_withheld: weakref.WeakSet[Descriptor] = weakref.WeakSet()
_forking = threading.local()

depth = 0
"""How many guarded forks lie behind this process. A change shows that code now runs in a child."""


@contextmanager
def guarded() -> Iterator[None]:
    """Guard every fork during the block, from any thread. The running event loop is a node's."""
    loop = asyncio.get_running_loop()
    _node_loops.append(loop)
    try:
        yield
    finally:
        with suppress(ValueError):
            _node_loops.remove(loop)


def withhold(descriptor: Descriptor) -> None:
    """Keep forked children from using this socket, and from holding it open."""
    _withheld.add(descriptor)


def end_child(error: BaseException | None) -> NoReturn:
    """End a forked child that has left the user's function, as a program that ends would.

    Exit handlers do not run, since they are the node's.
    """
    status = 1
    try:
        if error is None:
            status = 0
        elif not isinstance(error, SystemExit):
            traceback.print_exception(error)
        elif error.code is None or isinstance(error.code, int):
            status = (error.code or 0) & 0xFF
        else:
            print(error.code, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


def _before_fork() -> None:
    _forking.mask = _forking.loop = None
    if _node_loops:
        # Until the child has dropped the node's handlers, its signals would be sent to the node.
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ALL_SIGNALS)
        with suppress(RuntimeError):
            _forking.loop = asyncio.get_running_loop()


def _unblock_signals() -> None:
    if _forking.mask is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _detach_child() -> None:
    global depth
    if _forking.mask is None:
        return
    depth += 1
    try:
        _drop_signal_handlers()
        _drop_sockets()
        if _forking.loop in _node_loops:
            _disable(_forking.loop)
        _node_loops.clear()
    finally:
        _unblock_signals()


def _drop_signal_handlers() -> None:
    signal.set_wakeup_fd(-1)
    for number in _CONTROL_SIGNALS:
        if callable(signal.getsignal(number)):
            is_interrupt = number == signal.SIGINT
            signal.signal(number, signal.default_int_handler if is_interrupt else signal.SIG_DFL)


def _drop_sockets() -> None:
    # Each number stays taken. If it were closed, its object could later close an unrelated file.
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in [*_withheld, *connector.OPEN]:
        with suppress(OSError, ValueError, psycopg.Error):  # It is closed already.
            os.dup2(nothing, descriptor.fileno(), inheritable=False)
    os.close(nothing)


def _disable(loop: asyncio.AbstractEventLoop) -> None:
    """End the child if it ever returns to its copy of the loop, which holds the node's tasks."""
    getattr(loop, "_ready", []).clear()
    refusal = "stepwell: a process that an async worker forks cannot await on the node's event loop"
    loop.call_soon(end_child, SystemExit(refusal))


os.register_at_fork(
    before=_before_fork, after_in_parent=_unblock_signals, after_in_child=_detach_child
)
