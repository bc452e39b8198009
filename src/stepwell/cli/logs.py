"""Logging to stderr, for a program that has not set up its own."""

import json
import logging
import re
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any

import typer

from stepwell.cli.views import terminal
from stepwell.runtime.wording import without_passwords

_FINAL_MODEL_ERROR = re.compile(r"is discarded after attempt \d+: ModelError")
_IDS = ("job_id", "worker", "queue", "attempt", "trace_id", "span_id")


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


FormatOption = Annotated[
    Format, typer.Option("--log-format", case_sensitive=False, help="json is one object a line.")
]
LogLevelOption = Annotated[
    Level | None,
    typer.Option(
        "--log-level", case_sensitive=False, help="The least that is logged; info by default."
    ),
]


def _ids(record: logging.LogRecord) -> dict[str, Any]:
    found = {name: getattr(record, f"stepwell_{name}", None) for name in _IDS}
    return {name: value for name, value in found.items() if value is not None}


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        ids = _ids(record)
        shown = " ".join(f"{name}={ids[name]}" for name in ("job_id", "trace_id") if name in ids)
        source = f"{record.name} [{shown}]" if shown else record.name
        return f"{self.formatTime(record)} {record.levelname} {source}: {record.message}"

    def format(self, record: logging.LogRecord) -> str:
        # Later lines are indented, so that text inside a record cannot look like a new record.
        return terminal.plain(without_passwords(super().format(record))).replace("\n", "\n  ")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": without_passwords(record.getMessage()),
            "pid": record.process,
        }
        if record.exc_info:
            traceback = record.exc_text or self.formatException(record.exc_info)
            entry["exception"] = without_passwords(traceback)
        return json.dumps(entry | _ids(record))


class _UnlessShown(logging.Filter):
    """Drops a record that one of the application's handlers writes to the console as well."""

    def __init__(self, own: logging.Handler) -> None:
        super().__init__()
        self._own = own

    def filter(self, record: logging.LogRecord) -> bool:
        return not any(
            handler is not self._own and record.levelno >= handler.level and handler.filter(record)
            for handler in _console_handlers(logging.getLogger(record.name))
        )


def _console_handlers(logger: logging.Logger | None) -> Iterator[logging.Handler]:
    console = (sys.stderr, sys.stdout, sys.__stderr__, sys.__stdout__)
    while logger is not None:
        for handler in logger.handlers:
            if isinstance(handler, logging.StreamHandler) and handler.stream in console:
                yield handler
        logger = logger.parent


def set_up_logs(level: Level | None, log_format: Format = Format.TEXT) -> None:
    """Sets up logging. Call this after importing the user's module, so that its handlers win.

    With no `level`, stepwell logs from info up, unless the module has asked for another level.
    """
    own, root = logging.getLogger("stepwell"), logging.getLogger()
    # The root logger's level is WARNING until someone sets it.
    follows_root = level is None and root.level != logging.WARNING
    root_level = root.level if follows_root else (level or Level.INFO).name
    if level is not None or not (own.level or follows_root):
        own.setLevel(root_level)
    if not root.handlers:
        logging.basicConfig(level=root_level)
        root.handlers[0].setFormatter(_TextFormatter())
        root.handlers[0].addFilter(_UnlessShown(root.handlers[0]))
        for chatty in ("httpx", "httpx2", "httpcore", "httpcore2", "mcp", "psycopg", "watchfiles"):
            logging.getLogger(chatty).setLevel(max(logging.WARNING, root.level))
    if log_format is Format.JSON:
        logging.captureWarnings(True)
        for handler in (*own.handlers, *root.handlers):
            # Handlers for files and services keep their format.
            if type(handler) is logging.StreamHandler:
                handler.setFormatter(_JsonFormatter())


class _BriefFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "  " + terminal.one_line(without_passwords(record.getMessage()), limit=300)


def set_up_brief_logs() -> None:
    """Logs warnings on one line each, for a command that reports the outcome of its runs itself."""
    handler = logging.StreamHandler()
    handler.setFormatter(_BriefFormatter())
    # A model's final error fails the run, and is reported with the run's failure.
    handler.addFilter(lambda log: not _FINAL_MODEL_ERROR.search(log.getMessage()))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
