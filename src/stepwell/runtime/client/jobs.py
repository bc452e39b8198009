"""`app.jobs`: reading jobs, waiting for them and changing them, by id or by filter."""

import builtins
from functools import partial
from typing import Any, Unpack

from stepwell.errors import InvalidInput, NotFound
from stepwell.queue import checks
from stepwell.queue.admin import job_admin, job_info
from stepwell.queue.admin.job_filter import Filter, Selection, starting_point
from stepwell.queue.admin.job_info import JobInfo
from stepwell.queue.db.statement import Statement
from stepwell.queue.jobs.guarded_fields import LeftOut, left_out, put
from stepwell.runtime.client.blocking import blocking
from stepwell.runtime.client.search import JobPage, search
from stepwell.runtime.connections.caller import AsyncConn, SyncConn
from stepwell.runtime.connections.database import Database


class Jobs:
    """`app.jobs`: reads, waits for, cancels, retries and deletes jobs.

    A method that takes an id raises `NotFound` if the job does not exist or has been pruned.

    The methods that end in `_many` take a filter, or `everything=True`, and return how many jobs
    they changed. They commit 1,000 jobs at a time. They skip jobs that were enqueued after the call
    began, except that `cancel_many` also cancels new successors that match.
    """

    def __init__(self, database: Database, notify: bool) -> None:
        self._database = database
        self._notify = notify

    async def get(self, job_id: int, *, conn: AsyncConn | None = None) -> JobInfo:
        """Return the job's current state, whether it is live or in history.

        With `conn`, the job is read in that transaction, which sees its own uncommitted jobs.
        """
        found = await self._database.run(job_info.get(checks.job_id(job_id)), conn)
        if not found or (conn is None and job_id in self._database.uncommitted):
            raise await self._missing(job_id) if conn is None else _not_found(job_id)
        return found[0]

    async def wait(self, job_id: int, timeout: checks.Duration | None = None) -> JobInfo:
        """Wait until the job is completed, cancelled or discarded, and return it.

        Raises `TimeoutError` if `timeout` passes first. Large arguments and errors are fetched when
        they are first read, as with `list`.
        """
        seconds = None if timeout is None else checks.seconds("timeout", timeout)
        if checks.job_id(job_id) in self._database.uncommitted:
            raise await self._missing(job_id)
        try:
            info = await self._database.watch(job_info.ended, checks.job_id(job_id), seconds)
        except TimeoutError:
            raise TimeoutError(f"job {job_id} has not ended after {seconds:g} s") from None
        if info is None:
            raise await self._missing(job_id)
        if "result" in left_out(info):
            if not (found := await self._database.run(job_info.large_value(info, "result"))):
                return await self.wait(job_id, timeout)  # It has just been retried or deleted.
            put(info, "result", found[0])
        return self._fetching_later(info)

    async def cancel(self, job_id: int) -> bool:
        """Cancel the job now. Returns False if it had already ended.

        If the job is executing, its worker is interrupted, and nothing of that attempt commits.
        """
        return await self._change("cancel", job_id)

    async def retry(self, job_id: int) -> bool:
        """Make the job due now, with at least one attempt left.

        Returns False if the job is executing, waits for other jobs, or depends on a job of its
        workflow that is still failed or was deleted, or if another job holds its unique key.
        """
        return await self._change("retry", job_id)

    async def delete(self, job_id: int) -> None:
        """Delete the job, from history too. A job that has not ended is cancelled first.

        Raises `InvalidInput` if a live job of its workflow still needs it.
        """
        if not await self._change("delete", job_id):
            raise InvalidInput(
                f"job {job_id} was not deleted: a live job of its workflow needs it, so cancel "
                "that job or wait for it"
            )

    async def list(
        self, *, limit: int = 100, before: int | None = None, **filter: Unpack[Filter]
    ) -> builtins.list[JobInfo]:
        """List matching jobs, newest first. For the next page, pass the last id as `before`.

        Arguments, a result or errors of more than 64 KiB stay in the database until they are first
        read. That read blocks, and raises `NotFound` if the value is gone. `get` reads all at once.
        """
        size = checks.page_size(limit)
        page = Selection(filter).page(size, None if before is None else checks.job_id(before))
        return [self._fetching_later(info) for info in await self._database.run(page)]

    async def search(
        self, *, limit: int = 100, cursor: str | None = None, **filter: Unpack[Filter]
    ) -> JobPage:
        """Find summaries of matching jobs, newest first, looking for about 80 ms at most.

        Unlike `list`, it stays quick when few of very many jobs match. The page may then be short
        or empty. Pass its `next` as `cursor` to go on.
        """
        return await search(self._database, Selection(filter), checks.page_size(limit), cursor)

    async def count(self, **filter: Unpack[Filter]) -> int:
        """Return how many jobs match the filter."""
        return await self._database.run(Selection(filter).count())

    async def cancel_many(self, *, everything: bool = False, **filter: Unpack[Filter]) -> int:
        """Cancel the jobs that match the filter, and return how many were cancelled."""
        return await self._change_many("cancel", Selection(filter), everything)

    async def retry_many(self, *, everything: bool = False, **filter: Unpack[Filter]) -> int:
        """Retry the jobs that match the filter, and return how many were retried.

        With `state="discarded"`, this replays the dead letters. A completed job runs again only
        if `state` or `ids` names it.
        """
        return await self._change_many("retry", Selection(filter), everything)

    async def delete_many(self, *, everything: bool = False, **filter: Unpack[Filter]) -> int:
        """Delete the jobs that match the filter, and return how many were deleted."""
        return await self._change_many("delete", Selection(filter), everything)

    def get_sync(self, job_id: int, *, conn: SyncConn | None = None) -> JobInfo:
        """The blocking form of `get`."""
        if conn is None:
            return self._database.block_on(self.get(job_id))
        found = self._database.run_sync(job_info.get(checks.job_id(job_id)), conn)
        if not found:
            raise _not_found(job_id)
        return found[0]

    def wait_sync(self, job_id: int, timeout: checks.Duration | None = None) -> JobInfo:
        """The blocking form of `wait`."""
        self._database.refuse_to_block("wait", timeout)
        return self._database.block_on(self.wait(job_id, timeout))

    cancel_sync = blocking(cancel)
    retry_sync = blocking(retry)
    delete_sync = blocking(delete)
    list_sync = blocking(list)
    search_sync = blocking(search)
    count_sync = blocking(count)
    cancel_many_sync = blocking(cancel_many)
    retry_many_sync = blocking(retry_many)
    delete_many_sync = blocking(delete_many)

    def _fetching_later(self, info: JobInfo) -> JobInfo:
        for name, value in left_out(info).items():
            fetch = partial(self._fetch, info.id, name, job_info.large_value(info, name))
            put(info, name, LeftOut(value.size, fetch))
        return info

    def _fetch(self, job_id: int, name: str, statement: Statement[builtins.list[Any]]) -> Any:
        for value in self._database.run_sync(statement):
            return value
        raise NotFound(
            f"job {job_id} was deleted, pruned or retried before its large .{name} was read: "
            "read it sooner, or use app.jobs.get, which reads every value at once"
        )

    async def _change(self, how: job_admin.Change, job_id: int) -> bool:
        if checks.job_id(job_id) in self._database.uncommitted:
            raise await self._missing(job_id)
        changed = await self._database.run(
            job_admin.change(how, [checks.job_id(job_id)], self._notify)
        )
        if not changed and not await self.count(ids=[job_id]):
            raise await self._missing(job_id)
        return bool(changed)

    async def _missing(self, job_id: int) -> NotFound:
        return await self._database.explained(_not_found(job_id))

    async def _change_many(self, how: job_admin.Change, chosen: Selection, everything: bool) -> int:
        if chosen.is_everything and everything is not True:
            raise InvalidInput(f"this would {how} every job: give a filter, or everything=True")
        began, total = await self._database.run(starting_point()), 0
        for table in chosen.tables(how):
            after: int | None = 0
            while after is not None:
                batch = chosen.change(how, table, after, began, self._notify)
                changed, after = await self._database.run(batch)
                total += changed
        return total


def _not_found(job_id: int) -> NotFound:
    return NotFound(
        f"there is no job {job_id}: it was never committed, has been pruned, or kept no history"
    )
