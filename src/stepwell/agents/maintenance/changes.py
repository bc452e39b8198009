"""Pruning the log of changed conversations, once its readers have had time to read it."""

from stepwell.queue.db.statement import Statement, scalar
from stepwell.runtime.connections.database import Database

_SECONDS = 10.0


class ChangePruner:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._reached: str | None = None

    async def prune(self) -> float:
        sql = "select {schema}.prune_changes(%(from)s::xid8, %(seconds)s)"
        statement = Statement(sql, {"from": self._reached, "seconds": _SECONDS}, scalar)
        self._reached = await self._database.run(statement)
        return _SECONDS
