"""Telling whether a connection has one server session to itself."""

from stepwell.queue.db.connection import Connection, Deadline, connect


async def keeps_session(conn: Connection, conninfo: str) -> bool:
    """False behind a pooler in transaction mode. Finding out leaves nothing on the server."""
    # A pooler greets its clients with a process id that it has made up.
    if (first := await _backend(conn)) == conn.info.backend_pid:
        return True
    # Lending the latest server connection gives both clients the same one, and lending them
    # in turn gives one client several. Only session mode does neither.
    async with await connect(conninfo) as other:
        for client in (conn, other, conn, conn, other, other, conn):
            if (await _backend(client) == first) != (client is conn):
                return False
    return True


async def _backend(conn: Connection) -> int:
    with Deadline(conn, 5):
        cursor = await conn.execute("select pg_backend_pid()")
        return int((await cursor.fetchall())[0][0])
