"""Ending the registration of a node that the supervisor has killed for its silence.

The leader would do that too, but only once it has had a lease of its own for a whole `lease`. Each
freeze would then keep the node's jobs waiting twice as long.
"""

from contextlib import suppress

import psycopg

from stepwell.errors import DatabaseUnavailable
from stepwell.queue import nodes
from stepwell.queue.db.statement import Statement, column, nothing
from stepwell.runtime.connections.database import Database

# Names need not be unique, so the lease must have run out too.
_EXPIRED = "select id from {schema}.nodes where name = %(name)s and expires_at < now()"

# A backend holds its locks until its statement ends. An idle one may belong to a pooler.
_END_SESSIONS = """
select pg_terminate_backend(pid) from pg_stat_activity
where application_name = %(name)s and state is distinct from 'idle'
"""


async def deregister(database: Database, name: str) -> None:
    with suppress(DatabaseUnavailable, psycopg.Error):  # Then it is left to the leader.
        for node_id in await database.run(Statement(_EXPIRED, {"name": name}, column)):
            sessions = {"name": nodes.application_name(node_id)}
            await database.run(Statement(_END_SESSIONS, sessions, nothing))
            await database.run(nodes.leave(node_id))
