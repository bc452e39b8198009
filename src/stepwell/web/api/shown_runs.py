"""Stopping, deleting and interrupting a conversation, only if it has no run that was not shown."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

from stepwell.agents import ids
from stepwell.agents.runs.cancel import cancel_jobs
from stepwell.errors import NotFound
from stepwell.queue.db import connection
from stepwell.queue.db.statement import Statement, scalar
from stepwell.runtime.connections.database import Database
from stepwell.web.failures import NotAsShown

_NEWS = "the conversation has had a new message"


async def end(
    database: Database, how: Literal["cancel", "delete"], conversation_id: str, last_run: str
) -> int:
    """Cancels or deletes the conversation, and returns how many runs that cancelled."""
    as_shown, cancelled, job_ids = await database.run(
        Statement(
            "select * from {schema}.end_shown_conversation(%(id)s, %(run)s, %(delete)s, "
            "%(notify)s)",
            {
                "id": conversation_id,
                "run": last_run,
                "delete": how == "delete",
                "notify": database.notify,
            },
            lambda rows: rows[0],
        )
    )
    if not as_shown:
        raise NotAsShown(_NEWS)
    if cancelled is None:
        raise NotFound(f"there is no conversation {conversation_id!r}")
    await cancel_jobs(database, job_ids or [])
    return int(cancelled)


async def require_last(database: Database, conversation_id: str, last_run: str) -> None:
    """For a change that is itself refused if another run begins between this and its commit."""
    if not await database.run(_is_last(conversation_id, last_run, None)):
        raise NotAsShown("the conversation has had another run")


@asynccontextmanager
async def holding(
    database: Database, conversation_id: str, last_run: str, key: str | None
) -> AsyncIterator[connection.Connection]:
    """A transaction in which `last_run` stays the last, unless the message with `key` is stored."""
    own_run = None if key is None else ids.new_run_id(conversation_id, key)
    guard = _is_last(conversation_id, last_run, own_run)
    async with await connection.connect(await database.connector()) as conn:
        with connection.Deadline(conn, connection.DEADLINE):
            async with conn.transaction():
                if not await database.run(guard, conn):
                    raise NotAsShown(_NEWS)
                yield conn


def _is_last(conversation_id: str, last_run: str, own_run: str | None) -> Statement[bool]:
    return Statement(
        "select {schema}.is_last_run(%(id)s, %(run)s, %(own)s)",
        {"id": conversation_id, "run": last_run, "own": own_run},
        scalar,
    )
