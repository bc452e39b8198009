"""What a node does for a runner during one attempt, so that the runner needs no pool of its own."""

import asyncio
from contextlib import suppress

import psycopg

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db.statement import Statement, nothing
from stepwell.runtime.concurrency.tasks import Tasks
from stepwell.runtime.execution.attempt import Owner
from stepwell.runtime.isolation import messages
from stepwell.runtime.isolation.portable import Portable
from stepwell.runtime.isolation.process import Process
from stepwell.runtime.transactions.pool import TransactionPool

# Behind a pooler the process id is made up, and matches no session with this node's name.
_END_BACKEND = """
select pg_terminate_backend(pid) from pg_stat_activity
where pid = %(pid)s and datname = current_database()
  and application_name = current_setting('application_name')
"""


class Requests:
    def __init__(self, process: Process, owner: Owner) -> None:
        self._process = process
        self._owner = owner
        self._tasks = Tasks()
        self._reserving = asyncio.Lock()
        self._place: TransactionPool | None = None
        self._backend: int | None = None

    def serve(self, message: object) -> None:
        match message:
            case messages.Execute() | messages.Reserve():
                self._tasks.start(self._reply_to(message))
            case messages.Connected(backend):
                self._backend = backend
            case messages.Enqueued():
                self._owner.hint()

    async def end_backend(self) -> None:
        """Free a dead runner's locks, which its backend would hold until its statement ended."""
        if self._backend is not None:
            with suppress(DatabaseUnavailable, psycopg.Error):
                await self._owner.pool.run(Statement(_END_BACKEND, {"pid": self._backend}, nothing))

    def close(self) -> None:
        self._tasks.cancel()
        if self._place is not None:
            self._place.free_place()

    async def _reply_to(self, request: messages.Execute | messages.Reserve) -> None:
        try:
            if isinstance(request, messages.Execute):
                value = await self._owner.job_pool.run(request.statement, request.deadline)
            else:
                value = await self._reserve(request.pool)
            reply = messages.Reply(request.number, value)
        except Exception as error:
            reply = messages.Reply(request.number, None, Portable.of_error(error))
        self._process.send(reply)

    async def _reserve(self, name: messages.PoolName) -> str:
        async with self._reserving:
            if self._place is None:
                pool: TransactionPool = getattr(self._owner.transactions, name)
                await pool.take_place()
                self._place = pool
        return self._place.connector.conninfo
