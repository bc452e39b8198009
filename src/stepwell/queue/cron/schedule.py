"""When a cron expression falls due."""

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
            raise ConfigError(f"wrong cron expression {self.expression!r}: {error}") from None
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
