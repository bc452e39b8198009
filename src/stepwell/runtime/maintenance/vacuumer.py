"""Vacuuming between autovacuum's visits, and rebuilding bloated indexes."""

import asyncio
import logging
import time

import psycopg

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db import connection
from stepwell.queue.db.statement import Schema
from stepwell.queue.storage import horizon, vacuum_tasks
from stepwell.queue.storage.vacuum_tasks import Chore
from stepwell.runtime.connections.pool import Runner
from stepwell.telemetry import jobs as telemetry

logger = logging.getLogger("stepwell")

_PAUSE = 5.0
_PAUSE_FOR_HORIZON = 1.0
_PATIENCE = 300.0
# Before the same chore is tried again. An index that each burst inflates may as well stay so.
_REST = {"drop": 0.0, "vacuum": 0.0, "reindex": 600.0}
_REST_AFTER_FAILURE = 60.0


class Vacuumer:
    def __init__(self, runner: Runner, conninfo: str, schema: Schema) -> None:
        """`runner` only reads statistics. Each chore opens a connection, for it may take long."""
        self._runner = runner
        self._conninfo = conninfo
        self._schema = schema
        self._needed_since: dict[Chore, int] = {}
        self._resting_until: dict[Chore, float] = {}
        self._told_of_ownership = False

    async def tend(self) -> float:
        needed = self._permitted(await self._runner.run(vacuum_tasks.needed(self._schema)))
        if not needed:
            self._needed_since = {}
            return _PAUSE
        seen = await self._runner.run(horizon.read())
        self._needed_since = {
            chore: self._needed_since.get(chore, seen.present) for chore in needed
        }
        # Until the horizon has passed the moment of need, a vacuum would have to leave the dead
        # rows, and the other chores would wait for whatever holds it.
        ripe = [chore for chore, xid in self._needed_since.items() if seen.has_passed(xid)]
        began = time.monotonic()
        for chore in ripe:
            if time.monotonic() >= self._resting_until.get(chore, 0):
                del self._needed_since[chore]
                await self._attempt(chore)
        # At most a tenth of the time goes on this, but a slow chore puts no other off for long.
        return min(max(_PAUSE_FOR_HORIZON, 9 * (time.monotonic() - began)), 60)

    def _permitted(self, needed: list[Chore]) -> list[Chore]:
        if not self._told_of_ownership and not all(chore.owned for chore in needed):
            self._told_of_ownership = True
            logger.warning(
                "this node's role does not own the tables of schema %s, so it cannot vacuum or "
                "reindex them: grant it the owner's role, or leave them to autovacuum",
                self._schema.quoted,
            )
        return [chore for chore in needed if chore.owned]

    async def _attempt(self, chore: Chore) -> None:
        began, rest = time.time_ns(), _REST[chore.kind]
        try:
            await self._do(chore)
        except (psycopg.Error, DatabaseUnavailable, TimeoutError) as error:
            rest = max(rest, _REST_AFTER_FAILURE)
            cause = str(error) or "it took too long"
            logger.warning(
                "could not %s %s, and will try later: %s", chore.kind, chore.relation, cause
            )
        else:
            telemetry.service_did("vacuum", began, **{chore.kind: 1})
        self._resting_until[chore] = time.monotonic() + rest

    async def _do(self, chore: Chore) -> None:
        # Cancelled from here, since a timeout set on the session would outlive it behind a pooler.
        conn = await connection.connect(self._conninfo)
        try:
            with connection.Deadline(conn, _PATIENCE + connection.DEADLINE):
                async with asyncio.timeout(_PATIENCE):
                    await connection.execute_on(conn, self._schema, chore.statement())
        finally:
            await conn.close()
