"""Passing a runner's log records to the node, whose handlers treat them as its own."""

import logging
import pickle
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from stepwell.runtime.concurrency import forks
from stepwell.runtime.isolation.messages import Log
from stepwell.runtime.isolation.portable import Portable

_PLAIN = (str, int, float, bool, type(None))


def levels() -> dict[str, int]:
    return {name: logger.level for name, logger in _loggers().items()}


def set_levels(node_levels: dict[str, int]) -> None:
    for name, level in node_levels.items():
        if (logger := logging.getLogger(name)).level != level:
            logger.setLevel(level)


def forward(send: Callable[[Log], None], node_levels: dict[str, int]) -> None:
    """In a runner, replace the handlers that the program's import has set up."""
    for logger in _loggers().values():
        logger.handlers, logger.propagate, logger.disabled = [], True, False
    set_levels(node_levels)
    logging.getLogger().addHandler(_Forwarder(send))


def handle(log: Log) -> None:
    fields = {
        name: value.value() if isinstance(value, Portable) else value
        for name, value in log.fields.items()
    }
    record = logging.makeLogRecord(fields)
    if log.error is not None:
        error = log.error.error()
        record.exc_info = type(error), error, error.__traceback__
        record.exc_text = record.exc_text or log.error.traceback.rstrip()
    logger = logging.getLogger(record.name)
    if logger.isEnabledFor(record.levelno):
        logger.handle(record)


class _Forwarder(logging.Handler):
    def __init__(self, send: Callable[[Log], None]) -> None:
        super().__init__()
        self._send = send
        self._fork_depth = forks.depth
        # A job's own children cannot share the socket to the node, so they send datagrams here.
        self._relay, self._from_children = socket.socketpair(type=socket.SOCK_DGRAM)
        forks.withhold(self._relay)
        threading.Thread(target=self._pass_on, name="stepwell logs", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            # A dict is kept, since structured logging gives one to its own formatter.
            is_structured = isinstance(record.msg, dict) and not record.args
            message = record.msg if is_structured else record.getMessage()
            fields = vars(record) | {"msg": message, "args": (), "exc_info": None}
            for name, value in fields.items():
                if type(value) not in _PLAIN:
                    fields[name] = Portable.of_value(value)
            error = record.exc_info[1] if record.exc_info else None
            log = Log(fields, None if error is None else Portable.of_error(error))
            if forks.depth == self._fork_depth:
                self._send(log)
            else:
                self._from_children.send(pickle.dumps(log))
        except Exception:
            self.handleError(record)

    def _pass_on(self) -> None:
        longest = self._from_children.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)
        with suppress(OSError):  # The process is exiting.
            while True:
                self._send(pickle.loads(self._relay.recv(longest)))


def _loggers() -> dict[str, logging.Logger]:
    known = dict(logging.root.manager.loggerDict)
    named = {name: each for name, each in known.items() if isinstance(each, logging.Logger)}
    return named | {"": logging.root}
