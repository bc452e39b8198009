"""`app.schedules`: schedules that are set at run time, and steering the cron entries in code."""

import builtins
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar
from zoneinfo import ZoneInfo

from stepwell.errors import ConfigError, InvalidInput, NotFound
from stepwell.queue import checks
from stepwell.queue.checks import Duration
from stepwell.queue.cron import schedule_changes, schedule_info
from stepwell.queue.cron.cron_entries import CronEntry, Missed, checked_entry
from stepwell.queue.cron.schedule_info import ScheduleInfo
from stepwell.queue.db.statement import Routine, Statement, drive, drive_sync
from stepwell.queue.jobs.new_job import NewJob, require_job
from stepwell.runtime.client.enqueuer import Enqueuer
from stepwell.runtime.connections.caller import AsyncConn, SyncConn
from stepwell.runtime.connections.database import Database

T = TypeVar("T")


class Schedules:
    """`app.schedules`: sets, lists, pauses, resumes and deletes schedules.

    With `conn`, a call joins that connection's transaction, which is left open.
    """

    def __init__(
        self,
        database: Database,
        enqueuer: Enqueuer,
        check_job: Callable[[NewJob], None],
        in_code: Mapping[str, CronEntry],
    ) -> None:
        self._database = database
        self._enqueuer = enqueuer
        self._check_job = check_job
        self._in_code = in_code

    async def set(
        self,
        name: str,
        expression: str,
        job: NewJob,
        *,
        zone: str | ZoneInfo = "UTC",
        missed: Missed = "latest",
        backfill: int | None = None,
        tolerance: Duration = 15,
        conn: AsyncConn | None = None,
    ) -> ScheduleInfo:
        """Create or replace the schedule `name`, which enqueues `job` once at each tick.

        The other arguments are those of `App.cron`. Replacing a schedule loses and repeats no
        tick, and a paused schedule stays paused.
        """
        conn = await self._database.joined(conn)
        [job] = await self._enqueuer.resolve([require_job(job)], conn)
        entry = self._entry(name, expression, job, zone, missed, backfill, tolerance)
        return await self._follow(schedule_changes.store(entry), conn)

    def set_sync(
        self,
        name: str,
        expression: str,
        job: NewJob,
        *,
        zone: str | ZoneInfo = "UTC",
        missed: Missed = "latest",
        backfill: int | None = None,
        tolerance: Duration = 15,
        conn: SyncConn | None = None,
    ) -> ScheduleInfo:
        """The blocking form of `set`."""
        conn = self._database.joined_sync(conn)
        [job] = self._enqueuer.resolve_sync([require_job(job)], conn)
        entry = self._entry(name, expression, job, zone, missed, backfill, tolerance)
        return self._follow_sync(schedule_changes.store(entry), conn)

    async def get(self, name: str, *, conn: AsyncConn | None = None) -> ScheduleInfo:
        """Return the schedule or the entry in code that has this name, or raise `NotFound`."""
        conn = await self._database.joined(conn)
        return _found(name, await self._database.run(schedule_info.get(_name(name)), conn))

    def get_sync(self, name: str, *, conn: SyncConn | None = None) -> ScheduleInfo:
        """The blocking form of `get`."""
        conn = self._database.joined_sync(conn)
        return _found(name, self._database.run_sync(schedule_info.get(_name(name)), conn))

    async def list(
        self,
        *,
        prefix: str = "",
        paused: bool | None = None,
        in_code: bool | None = None,
        failing: bool | None = None,
        after: str | None = None,
        limit: int = 100,
        conn: AsyncConn | None = None,
    ) -> builtins.list[ScheduleInfo]:
        """List schedules and entries in code, in the order of their names and without arguments.

        Args:
            prefix: What the names begin with.
            failing: Whether they have an `error`.
            after: The last name of the previous page.
        """
        page = _page(prefix, paused, in_code, failing, after, limit)
        return await self._database.run(page, await self._database.joined(conn))

    def list_sync(
        self,
        *,
        prefix: str = "",
        paused: bool | None = None,
        in_code: bool | None = None,
        failing: bool | None = None,
        after: str | None = None,
        limit: int = 100,
        conn: SyncConn | None = None,
    ) -> builtins.list[ScheduleInfo]:
        """The blocking form of `list`."""
        page = _page(prefix, paused, in_code, failing, after, limit)
        return self._database.run_sync(page, self._database.joined_sync(conn))

    async def pause(self, name: str, *, conn: AsyncConn | None = None) -> ScheduleInfo:
        """Stop a schedule or an entry in code from firing. Raises `NotFound` if there is none."""
        conn = await self._database.joined(conn)
        return _found(name, await self._database.run(schedule_changes.pause(_name(name)), conn))

    def pause_sync(self, name: str, *, conn: SyncConn | None = None) -> ScheduleInfo:
        """The blocking form of `pause`."""
        conn = self._database.joined_sync(conn)
        return _found(name, self._database.run_sync(schedule_changes.pause(_name(name)), conn))

    async def resume(self, name: str, *, conn: AsyncConn | None = None) -> ScheduleInfo:
        """Go on from the next tick, with no job for the pause. May raise `NotFound`."""
        conn = await self._database.joined(conn)
        return _found(name, await self._follow(schedule_changes.resume(_name(name)), conn))

    def resume_sync(self, name: str, *, conn: SyncConn | None = None) -> ScheduleInfo:
        """The blocking form of `resume`."""
        conn = self._database.joined_sync(conn)
        return _found(name, self._follow_sync(schedule_changes.resume(_name(name)), conn))

    async def delete(self, name: str, *, conn: AsyncConn | None = None) -> bool:
        """Delete a schedule, but no job that it has enqueued. Returns False if there is none.

        An entry in code can be deleted only once it is overdue, because no node declares it.
        """
        conn = await self._database.joined(conn)
        return await self._follow(schedule_changes.delete(_name(name)), conn)

    def delete_sync(self, name: str, *, conn: SyncConn | None = None) -> bool:
        """The blocking form of `delete`."""
        conn = self._database.joined_sync(conn)
        return self._follow_sync(schedule_changes.delete(_name(name)), conn)

    def _entry(
        self,
        name: str,
        expression: str,
        job: NewJob,
        zone: str | ZoneInfo,
        missed: Missed,
        backfill: int | None,
        tolerance: Duration,
    ) -> CronEntry:
        try:
            entry = checked_entry(name, expression, job, zone, missed, backfill, tolerance)
        except ConfigError as error:  # Here these values are data, and often an end user's.
            raise InvalidInput(str(error)) from None
        self._check_job(job)
        if name in self._in_code:
            raise schedule_changes.taken_by_code(name)
        return entry

    async def _follow(self, routine: Routine[T], conn: AsyncConn | None) -> T:
        return await drive(routine, partial(self._database.run, conn=conn))

    def _follow_sync(self, routine: Routine[T], conn: SyncConn | None) -> T:
        return drive_sync(routine, partial(self._database.run_sync, conn=conn))


def _page(
    prefix: str,
    paused: bool | None,
    in_code: bool | None,
    failing: bool | None,
    after: str | None,
    limit: int,
) -> Statement[list[ScheduleInfo]]:
    for what, value in {"paused": paused, "in_code": in_code, "failing": failing}.items():
        if not isinstance(value, bool | None):
            raise InvalidInput(f"{what} must be True, False or None, not {value!r:.60}")
    prefix = prefix if prefix == "" else checks.name("prefix", prefix)
    after = None if after is None else checks.name("after", after)
    return schedule_info.page(prefix, paused, in_code, failing, after, checks.page_size(limit))


def _name(name: object) -> str:
    return checks.name("a schedule's name", name)


def _found(name: str, schedule: ScheduleInfo | None) -> ScheduleInfo:
    if schedule is None:
        raise NotFound(f'there is no schedule "{name}"')
    return schedule
