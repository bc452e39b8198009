"""`app.queues`: seeing, pausing, scaling and limiting queues, across all nodes."""

from typing import Unpack

from stepwell.queue import checks
from stepwell.queue.admin import queue_admin
from stepwell.queue.admin.queue_admin import QueueInfo
from stepwell.queue.limits.queue_limits import LimitChanges
from stepwell.runtime.client.blocking import blocking
from stepwell.runtime.connections.database import Database
from stepwell.runtime.settings import Queue


class Queues:
    """`app.queues`: lists, pauses, scales and limits queues.

    Changes are stored in the database, so they outlive restarts, and reach every node within one
    poll.
    """

    def __init__(self, database: Database, notify: bool) -> None:
        self._database = database
        self._notify = notify

    async def pause(self, queue: str) -> None:
        """Stop starting the queue's jobs. Executing jobs continue, and enqueueing still works."""
        await self._database.run(queue_admin.set_paused(_checked(queue), True, self._notify))

    async def resume(self, queue: str) -> None:
        """Let nodes start the jobs of a paused queue again."""
        await self._database.run(queue_admin.set_paused(_checked(queue), False, self._notify))

    async def scale(self, queue: str, limit: int | None) -> None:
        """Set how many of the queue's jobs each node runs at once.

        With None, each node goes back to the limit that its app declares.
        """
        checked = None if limit is None else Queue(limit).limit
        await self._database.run(queue_admin.set_limit(_checked(queue), checked, self._notify))

    async def set_limits(self, queue: str, **changes: Unpack[LimitChanges]) -> None:
        """Override some of the queue's limits that apply across all nodes.

        A value of None lifts a limit that the app declares.
        """
        await self._database.run(
            queue_admin.override_limits(_checked(queue), changes, self._notify)
        )

    async def reset_limits(self, queue: str) -> None:
        """Undo `set_limits`, and go back to the limits that the nodes declare."""
        await self._database.run(queue_admin.reset_limits(_checked(queue), self._notify))

    async def list(self) -> list[QueueInfo]:
        """List every queue, by name. This call counts every job, so keep it off hot paths."""
        return await self._database.run(queue_admin.describe())

    pause_sync = blocking(pause)
    resume_sync = blocking(resume)
    scale_sync = blocking(scale)
    set_limits_sync = blocking(set_limits)
    reset_limits_sync = blocking(reset_limits)
    list_sync = blocking(list)


def _checked(queue: str) -> str:
    return checks.name("a queue's name", queue)
