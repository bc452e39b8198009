"""Turns whatever ends a command into one line on stderr and an exit code."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol, runtime_checkable

import psycopg
import typer

from stepwell.cli.views import terminal
from stepwell.errors import ConfigError, InvalidInput, NotFound, StepwellError
from stepwell.runtime.wording import without_passwords

FAILED = 1
BAD_INPUT = 2
NOT_FOUND = 3
NOTHING_CHANGED = 4
DEBUG_VARIABLE = "STEPWELL_DEBUG"


class NothingChanged(StepwellError):
    """The command was valid, but found nothing to act on."""


@runtime_checkable
class _UsageError(Protocol):
    """Typer's own errors, whose base class has moved between its releases."""

    exit_code: int

    def format_message(self) -> str: ...


@contextmanager
def reporting() -> Iterator[None]:
    try:
        yield
    except typer.Exit as done:
        sys.exit(done.exit_code)
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get(DEBUG_VARIABLE):
            terminal.err(traceback.format_exc(), end="")
        if isinstance(error, BrokenPipeError):
            # Without this, Python would fail again when it flushes stdout at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        message, code = _explain(error)
        complain(message)
        sys.exit(code)


def complain(message: str) -> None:
    # The message may quote a URL, with its password, that was typed in the wrong place.
    with suppress(OSError):
        terminal.err("stepwell: " + terminal.one_line(without_passwords(message)))


def _explain(error: BaseException) -> tuple[str, int]:
    match error:
        case KeyboardInterrupt():
            return "interrupted", FAILED
        case BrokenPipeError():
            return "the output was closed before all of it was written", FAILED
        case _UsageError():
            context = getattr(error, "ctx", None)
            command = context.command_path if context else "stepwell"
            return f'{error.format_message().rstrip(".")}: see "{command} --help"', error.exit_code
        case ConfigError() | InvalidInput():
            return str(error), BAD_INPUT
        case NotFound():
            return str(error), NOT_FOUND
        case NothingChanged():
            return str(error), NOTHING_CHANGED
        case StepwellError() | OSError():
            return str(error), FAILED
        case psycopg.errors.InsufficientPrivilege():
            advice = (
                "connect as the schema's owner, or, only to look, as a role with USAGE on the "
                "schema and SELECT on its tables"
            )
            return f"PostgreSQL said: {error.diag.message_primary}: {advice}", FAILED
        case psycopg.Error():
            return f"PostgreSQL said: {error.diag.message_primary or error}", FAILED
        case _:
            return f"{type(error).__name__}: {error} ({DEBUG_VARIABLE}=1 shows where)", FAILED
