"""The settings that stepwell needs in a server session, which a pooler may later give to others.

On a direct connection they are set once. Behind a pooler, two are set in each transaction instead:

- The isolation level, which would otherwise be set on only one of the server connections.
- A node's `application_name`, which would otherwise pass to the next client that sets none. The
  rescuer would then end that client's session.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import psycopg
from psycopg import sql

_NODE_NAME = "stepwell node "

# Read committed gives each statement of a finish its own snapshot, and psycopg reads only ISO
# times. A pooler is recognised by the made-up process id that it reports. It tracks datestyle for
# each client, so that setting is safe to make once.
_SET_UP = """
select pooled, strict,
    case when not starts_with(current_setting('datestyle'), 'ISO')
        then set_config('datestyle', 'ISO', false) end,
    case when strict and not pooled
        then set_config('default_transaction_isolation', 'read committed', false) end,
    case when pooled and %(is_node)s then set_config('application_name', 'stepwell', false) end
from (
    select pg_backend_pid() <> %(pid)s,
        current_setting('default_transaction_isolation') <> 'read committed'
) found (pooled, strict)
"""


class Session(psycopg.AsyncConnection[Any]):
    _naming: sql.Composed | None = None

    async def set_up(self) -> None:
        cursor = await self.execute(_SET_UP, _identity(self))
        self._naming, level = _for_each_transaction(self, await cursor.fetchall())
        await self.set_isolation_level(level)

    @asynccontextmanager
    async def transaction(
        self, savepoint_name: str | None = None, force_rollback: bool = False
    ) -> AsyncIterator[psycopg.AsyncTransaction]:
        async with super().transaction(savepoint_name, force_rollback) as block:
            if self._naming is not None and not block.savepoint_name:
                await self.execute(self._naming)
            yield block


class BlockingSession(psycopg.Connection[Any]):
    _naming: sql.Composed | None = None

    def set_up(self) -> None:
        cursor = self.execute(_SET_UP, _identity(self))
        self._naming, self.isolation_level = _for_each_transaction(self, cursor.fetchall())

    @contextmanager
    def transaction(
        self, savepoint_name: str | None = None, force_rollback: bool = False
    ) -> Iterator[psycopg.Transaction]:
        with super().transaction(savepoint_name, force_rollback) as block:
            if self._naming is not None and not block.savepoint_name:
                self.execute(self._naming)
            yield block


def _node_name(conn: psycopg.BaseConnection[Any]) -> str | None:
    name = conn.info.get_parameters().get("application_name", "")
    return name if name.startswith(_NODE_NAME) else None


def _identity(conn: psycopg.BaseConnection[Any]) -> dict[str, object]:
    return {"pid": conn.info.backend_pid, "is_node": _node_name(conn) is not None}


def _for_each_transaction(
    conn: psycopg.BaseConnection[Any], found: Sequence[Sequence[Any]]
) -> tuple[sql.Composed | None, psycopg.IsolationLevel | None]:
    pooled, strict, *_ = found[0]
    if not pooled:
        return None, None
    name = _node_name(conn)
    naming = sql.SQL("set local application_name = {}").format(name) if name else None
    return naming, psycopg.IsolationLevel.READ_COMMITTED if strict else None
