"""Where a stored entry stands in its schedule: which ticks have fired, and which comes next."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from stepwell.queue.cron.schedule import Schedule

LONGEST_STEP_BACK = timedelta(hours=1)
"""If the clock steps back further than this, the ticks that lie ahead were fired by mistake."""


@dataclass(frozen=True)
class Timing:
    schedule: Schedule
    next_at: datetime
    last_at: datetime | None
    unfired: tuple[tuple[datetime, datetime], ...]
    """The start and the end of each recent span of ticks that were passed over, in order."""

    def due(self, count: int, now: datetime) -> list[datetime]:
        """Return those of the last `count` ticks that have not fired. `next_at` must be due."""
        ticks = self.schedule.latest(count, self.next_at, now)
        return [tick for tick in ticks if self._first_unfired(tick) == tick]

    def after(self, now: datetime) -> datetime:
        """Return the first tick after `now` that has not fired."""
        return self._first_unfired(self.schedule.after(now))

    def rewound(self, now: datetime) -> "Timing | None":
        """Return the entry as it should be after a step back of the clock, or None if it is so."""
        spans = [(start, end) for start, end in self.unfired if end > now]
        if self.next_at > self.schedule.after(now + LONGEST_STEP_BACK):
            next_at = min([self.schedule.after(now), *(start for start, _ in spans)])
            # The earlier ticks must still count as fired, in case the clock steps back again.
            last_at = self.last_at and min(self.last_at, now, next_at - timedelta(seconds=1))
            return replace(self, next_at=next_at, last_at=last_at, unfired=())
        if spans and spans[0][1] <= self.next_at:
            return replace(self, next_at=spans[0][0])
        if self.last_at is None and (first := self.schedule.after(now)) < self.next_at:
            return replace(self, next_at=first)
        return None

    def _first_unfired(self, tick: datetime) -> datetime:
        if self.last_at is None or tick > self.last_at:
            return tick
        in_spans = (max(start, tick) for start, end in self.unfired if end > tick)
        return next(in_spans, None) or self.schedule.after(self.last_at)


def first_tick(schedule: Schedule, now: datetime, last_at: datetime | None) -> datetime:
    """Return where a new, changed or resumed entry starts: after any tick that it has fired."""
    return schedule.after(max(now, last_at or now))


def parse_time(text: str) -> datetime:
    # Python compares two times in the same zone by wall clock, which is wrong when clocks change.
    return datetime.fromisoformat(text).astimezone(UTC)
