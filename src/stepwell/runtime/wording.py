"""Formatting counts and times for use in messages."""

from datetime import UTC, datetime

from stepwell.queue.checks import UNIT_SECONDS


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def rough(seconds: float) -> str:
    unit = next((unit for unit, size in UNIT_SECONDS.items() if seconds >= 2 * size), "s")
    return f"{max(seconds, 0) // UNIT_SECONDS[unit]:.0f}{unit}"


def relative(when: datetime) -> str:
    seconds = (when - datetime.now(UTC)).total_seconds()
    return f"in {rough(seconds)}" if seconds > 0 else f"{rough(-seconds)} ago"
