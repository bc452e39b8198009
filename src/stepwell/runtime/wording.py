"""Formatting counts, times, schedules and other text for use in messages."""

import re
import signal
from datetime import UTC, datetime
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from stepwell.queue.checks import UNIT_SECONDS
from stepwell.queue.cron.schedule_info import ScheduleInfo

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


def status_of(schedule: ScheduleInfo) -> Literal["active", "paused", "failing", "overdue"]:
    if schedule.paused:
        return "paused"
    if schedule.error is not None:
        return "failing"
    return "overdue" if schedule.overdue else "active"


def missed_rule(schedule: ScheduleInfo) -> str | None:
    """Say which missed ticks get a job. It is None if the rule is not stored."""
    match schedule.missed:
        case "latest":
            return "one job, for the latest"
        case "backfill":
            return f"one job each, for the last {counted(schedule.backfill or 1, 'tick')}"
        case "skip":
            return f"no job, if over {schedule.tolerance:g}s late"
    return None


def in_zone(tick: datetime, zone: str) -> str:
    """Write a tick as clocks in the zone show it, or in UTC if this machine lacks the zone."""
    try:
        local = tick.astimezone(ZoneInfo(zone))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        local = tick.astimezone(UTC)
    return local.strftime("%a %Y-%m-%d %H:%M:%S %Z" if local.second else "%a %Y-%m-%d %H:%M %Z")
