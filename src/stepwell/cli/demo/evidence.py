"""What the demo reads from the database."""

from datetime import datetime
from typing import Any, NamedTuple

from stepwell.queue.db.connection import Connection


class Rescue(NamedTuple):
    job_id: int
    worker: str
    run_id: str
    attempt: int
    node: str
    restarted_at: datetime


class Refunds(NamedTuple):
    inserted: int
    rows: int
    calls: int


class Evidence:
    def __init__(self, conn: Connection) -> None:
        self._conn = conn

    async def now(self) -> datetime:
        moment: datetime = (await self._column("select clock_timestamp()"))[0]
        return moment

    async def nodes(self) -> list[str]:
        return await self._column("select name from stepwell.nodes")

    async def nodes_at_gate(self) -> list[str]:
        """For each tool call that has written its row and now waits, the name of its node."""
        return await self._column(
            "select node.name from pg_stat_activity session join stepwell.nodes node"
            " on session.application_name = 'stepwell node ' || node.id"
            " where session.wait_event = 'advisory' and session.query like '%xact_lock_shared%'"
        )

    async def open_runs(self) -> list[str]:
        return await self._column("select id from stepwell.runs where finished_at is null")

    async def completed_jobs(self) -> list[int]:
        return await self._column("select id from stepwell.jobs where state = 'completed'")

    async def rescues(self) -> list[Rescue]:
        rows = await self._conn.execute(
            "select job.id, worker, args ->> 'run', attempt, coalesce(node.name, ''),"
            " job.started_at"
            " from stepwell.finished_jobs job left join stepwell.nodes node on node.id = job.node"
            """ where errors @> '[{"type": "Rescued"}]' order by job.id"""
        )
        return [Rescue(*row) async for row in rows]

    async def refunds(self) -> Refunds:
        # A sequence is not rolled back, so its value also counts the inserts that were rolled back.
        rows = await self._conn.execute(
            "select coalesce(pg_sequence_last_value('refunds_id_seq'), 0),"
            " count(*), count(distinct call) from refunds"
        )
        return Refunds(*(await rows.fetchall())[0])

    async def _column(self, query: str) -> list[Any]:
        return [row[0] async for row in await self._conn.execute(query.encode())]
