"""A connection that only listens."""

from collections.abc import Callable, Iterable

from psycopg import sql

from stepwell.queue.db import pooler
from stepwell.queue.db.connection import Connection, Deadline
from stepwell.runtime.connections.pool import DedicatedConnection


class Subscription:
    def __init__(
        self,
        connection: DedicatedConnection,
        deadline: float,
        on_begin: Callable[[], None],
        on_payload: Callable[[str], None],
    ) -> None:
        """`on_begin` is called for each new connection, as notifications may have been missed."""
        self._connection = connection
        self._deadline = deadline
        self._on_begin = on_begin
        self._on_payload = on_payload
        self._subscribed: Connection | None = None

    async def is_possible(self) -> bool:
        """Whether the connection can listen, which it cannot through a transaction pooler.

        A LISTEN would stay on the pooler's server connection, and reach the pooler's other clients.
        """
        conn = await self._connection.connection()
        return conn is self._subscribed or await pooler.keeps_session(
            conn, self._connection.connector
        )

    async def listen(self, channels: Iterable[str], seconds: float) -> None:
        """Listen for `seconds`. Call this only after `is_possible` has returned True.

        Each call repeats the LISTEN, which detects a connection that has died silently.
        """
        conn = await self._connection.connection()
        commands = (sql.SQL("listen {}").format(sql.Identifier(name)) for name in channels)
        with Deadline(conn, seconds + self._deadline):
            await conn.execute(sql.SQL("; ").join(commands))
            if conn is not self._subscribed:
                self._subscribed = conn
                self._on_begin()
            async for notification in conn.notifies(timeout=seconds):
                self._on_payload(notification.payload)
