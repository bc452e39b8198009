"""Whether a node with these settings would hear a notification."""

import secrets

import psycopg

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db import pooler
from stepwell.queue.db.connection import DEADLINE, Connection, Deadline, connect
from stepwell.queue.db.connector import Connector
from stepwell.runtime.doctor.report import Check, Finding
from stepwell.runtime.settings import LISTEN_VARIABLE, NodeSettings

_PATIENCE = 3
_ADVICE = (
    f"set listen_url or {LISTEN_VARIABLE} to a direct URL of the same database, "
    "or choose polling with App(notify=False)"
)


async def listener(sender: Connection, connector: Connector, settings: NodeSettings) -> Check:
    if not settings.notify:
        return Check("listener", "notifications are turned off")
    summary = f"new jobs wait up to {settings.poll:g} s for a poll"
    try:
        obstacle = await _obstacle(sender, connector.to(settings.listen_conninfo()))
    except DatabaseUnavailable as error:
        advice = f"free a connection, or correct listen_url or {LISTEN_VARIABLE} if it is set"
        return Check("listener", summary, [Finding(f"the listener fails: {error}", advice)])
    except psycopg.Error as error:
        obstacle = str(error)
    if obstacle is None:
        return Check("listener", "a notification arrived")
    return Check("listener", summary, [Finding(f"the listener is deaf: {obstacle}", _ADVICE)])


async def _obstacle(sender: Connection, connector: Connector) -> str | None:
    channel = f"stepwell_probe_{secrets.token_hex(8)}"
    async with await connect(connector) as conn:
        if not await pooler.keeps_session(conn, connector):
            return "its connection goes through a transaction pooler"
        with Deadline(conn, DEADLINE), Deadline(sender, DEADLINE):
            await conn.execute(f"listen {channel}".encode())
            await sender.execute("select pg_notify(%s, 'probe')", [channel])
            heard = [each async for each in conn.notifies(timeout=_PATIENCE, stop_after=1)]
    return None if heard else "notifications do not reach it"
