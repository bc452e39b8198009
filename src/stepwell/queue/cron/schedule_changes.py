"""Setting, pausing, resuming and deleting schedules. See `sql/schedules.sql`.

Only Python can read an expression, so a change that needs a next tick first reads the database's
clock.
"""

import json
from typing import cast

from pydantic_core import to_json

from stepwell.errors import InvalidInput
from stepwell.queue.cron import schedule_info
from stepwell.queue.cron.cron_entries import CronEntry
from stepwell.queue.cron.schedule import Schedule
from stepwell.queue.cron.schedule_info import ScheduleInfo
from stepwell.queue.cron.timing import first_tick
from stepwell.queue.db.statement import Routine, Statement, scalar
from stepwell.queue.lifecycle.enqueue import spec_of


def store(entry: CronEntry) -> Routine[ScheduleInfo]:
    job = dict(spec_of(entry.job, trace=None))
    args = job.pop("args")
    now, before = yield schedule_info.get_with_clock(entry.name)
    row = {
        "name": entry.name,
        **vars(entry.schedule),
        **entry.description,
        "job": job,
        "args": args,
        "next_at": first_tick(entry.schedule, now, before and before.last_at),
        "timed_at": now,
    }
    sql = "select {schema}.set_schedule(%(entry)s)"
    stored = yield Statement(sql, {"entry": to_json(row)}, scalar, size=len(args))
    if stored is None:
        raise taken_by_code(entry.name)
    return schedule_info.from_json(json.loads(bytes(stored)))


def pause(name: str) -> Statement[ScheduleInfo | None]:
    sql = "select {schema}.pause_schedule(%(name)s)"
    return Statement(sql, {"name": name.encode()}, schedule_info.read_schedule)


def resume(name: str) -> Routine[ScheduleInfo | None]:
    while True:
        now, found = yield schedule_info.get_with_clock(name)
        if found is None:
            return None
        schedule = Schedule(found.expression, found.zone)
        schedule.check()
        next_at = first_tick(schedule, now, found.last_at)
        row = {"name": name, **vars(schedule), "next_at": next_at, "timed_at": now}
        sql = "select {schema}.resume_schedule(%(entry)s)"
        resuming = Statement(sql, {"entry": to_json(row)}, schedule_info.read_schedule)
        after = cast("ScheduleInfo | None", (yield resuming))
        # Otherwise its expression changed between the two statements.
        if after is None or not after.paused or Schedule(after.expression, after.zone) == schedule:
            return after


def delete(name: str) -> Routine[bool]:
    sql = "select {schema}.delete_schedule(%(name)s)"
    if (deleted := (yield Statement(sql, {"name": name.encode()}, scalar))) is None:
        raise InvalidInput(
            f'"{name}" is a cron entry in code, which a node would declare again: '
            "pause it, or remove its app.cron()"
        )
    return bool(deleted)


def taken_by_code(name: str) -> InvalidInput:
    return InvalidInput(f'"{name}" is a cron entry in code: give the schedule another name')
