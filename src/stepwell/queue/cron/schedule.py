"""When a cron expression falls due."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from stepwell.errors import ConfigError

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_DAYS = "SUN MON TUE WED THU FRI SAT"
_MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC"
_NUMBERS = {
    **{name: number for number, name in enumerate(_DAYS.split())},
    **{name: number for number, name in enumerate(_MONTHS.split(), 1)},
    **{f"{number:0{width}}": number for number in range(60) for width in (1, 2)},
}
_FIELDS = {
    "second": "0 to 59",
    "minute": "0 to 59",
    "hour": "0 to 23",
    "day-of-month": "the days that its months have, from 1 to 31",
    "month": "1 to 12, or JAN to DEC",
    "day-of-week": "0 to 7, or SUN to SAT, where Sunday is both 0 and 7",
}


@dataclass(frozen=True)
class Schedule:
    """A cron expression of five fields, or six with seconds first, read in an IANA time zone.

    Ticks are returned in UTC.
    """

    expression: str
    zone: str

    def check_zone(self) -> None:
        try:
            ZoneInfo(self.zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ConfigError(
                f'unknown time zone {self.zone!r}: give a name such as "Europe/Paris"'
            ) from None

    def check(self) -> None:
        self.check_zone()
        try:
            self.after(datetime.now(UTC))
        except CronSimError as error:
            cause = _explain(self.expression, str(error))
            raise ConfigError(f"wrong cron expression {self.expression!r}: {cause}") from None
        except StopIteration:
            raise ConfigError(f"the cron expression {self.expression!r} never falls due") from None

    def after(self, moment: datetime) -> datetime:
        return next(self._ticks_after(moment))

    def latest(self, count: int, since: datetime, until: datetime) -> list[datetime]:
        """Return the last `count` ticks from `since` to `until`. `since` must be a tick."""
        # Walk back from `until` only a little further than needed, so that a long outage is cheap.
        back = (tick.astimezone(UTC) for tick in self._simulate(until, reverse=True))
        start = next(islice(takewhile(lambda tick: tick > since, back), count, None), since)
        ticks = takewhile(
            lambda tick: tick <= until, self._ticks_after(start - timedelta(seconds=1))
        )
        return list(deque(ticks, maxlen=count)) or [since]

    def _ticks_after(self, moment: datetime) -> Iterator[datetime]:
        for local in self._simulate(moment):
            # Around a change of the clocks, a tick can come twice, or lie in the past.
            if (tick := local.astimezone(UTC)) > moment:
                yield (moment := tick)

    def _simulate(self, moment: datetime, *, reverse: bool = False) -> Iterator[datetime]:
        expression = _NICKNAMES.get(self.expression, self.expression)
        zone, fields = ZoneInfo(self.zone), expression.split()
        ticks = CronSim(expression, moment.astimezone(zone), reverse)
        if len(fields) == 5 or "*" in (fields[1][0], fields[2][0]):
            return ticks
        # cronsim keeps a fixed time from being skipped or repeated when the clocks change, but only
        # for five fields. So it finds the minutes, and the seconds are added here.
        start = (moment - timedelta(minutes=1)).astimezone(zone)
        return (
            minute + timedelta(seconds=second)
            for minute in CronSim(" ".join(fields[1:]), start, reverse)
            for second in sorted(ticks.seconds, reverse=reverse)
        )


def _explain(expression: str, error: str) -> str:
    """Say what to write instead, since cronsim only names the field."""
    if expression.startswith("@"):
        return f"after @ comes one of {', '.join(name[1:] for name in _NICKNAMES)}"
    fields = expression.upper().split()
    if len(fields) not in (5, 6):
        return f"the number of fields must be 5, or 6 with seconds first, not {len(fields)}"
    if (name := error.removeprefix("Bad ")) not in _FIELDS:
        return error
    field = fields[list(_FIELDS).index(name) - len(_FIELDS)]
    for start, end in re.findall(r"(\w+)-(\w+)", field):
        if {start, end} <= _NUMBERS.keys() and _NUMBERS[start] > _NUMBERS[end]:
            to_sunday = name == "day-of-week" and _NUMBERS[end] == 0
            advice = f"write {start}-7" if to_sunday else "write it as two parts, with a comma"
            return f"{error}: the range {start}-{end} runs backwards, so {advice}"
    return f"{error}: that field takes {_FIELDS[name]}"
