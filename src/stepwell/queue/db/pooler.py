"""Detecting whether a connection has one server session to itself."""

from stepwell.queue.db.connection import Connection, Deadline, connect
from stepwell.queue.db.connector import Connector


async def keeps_session(conn: Connection, connector: Connector) -> bool:
    """Returns False behind a pooler in transaction mode. The test leaves no state on the server."""
    # A pooler reports a made-up process id to its clients, so a match means a direct connection.
    if (first := await _backend(conn)) == conn.info.backend_pid:
        return True
    # A transaction pooler that reuses its latest server connection gives both clients the same
    # backend. A round-robin pooler gives one client several backends. Only session mode does
    # neither.
    async with await connect(connector) as other:
        for client in (conn, other, conn, conn, other, other, conn):
            if (await _backend(client) == first) != (client is conn):
                return False
    return True


async def _backend(conn: Connection) -> int:
    with Deadline(conn, 5):
        cursor = await conn.execute("select pg_backend_pid()")
        return int((await cursor.fetchall())[0][0])
