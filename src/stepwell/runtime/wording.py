"""Formatting counts, times and other text for use in messages."""

import re
import signal
from datetime import UTC, datetime

from stepwell.queue.checks import UNIT_SECONDS

_PASSWORD = re.compile(r"(?<=://)([^\s:/]*:)\S*(?=@)|(\bpassword=)(?:'[^']*'|[^\s&]+)")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def rough(seconds: float) -> str:
    unit = next((unit for unit, size in UNIT_SECONDS.items() if seconds >= 2 * size), "s")
    return f"{max(seconds, 0) // UNIT_SECONDS[unit]:.0f}{unit}"


def relative(when: datetime) -> str:
    seconds = (when - datetime.now(UTC)).total_seconds()
    return f"in {rough(seconds)}" if seconds > 0 else f"{rough(-seconds)} ago"


def without_passwords(text: str) -> str:
    return _PASSWORD.sub(r"\1\2***", text)


def ending(status: int) -> str:
    """Say how a process ended. A negative status is a signal's number."""
    if status >= 0:
        return f"exited with status {status}"
    name = next((f"{each.name}: " for each in signal.Signals if each == -status), "")
    return f"was ended by signal {-status} ({name}{signal.strsignal(-status)})"
