"""Spells in which the primary is up, but of no use."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from typing import Any

import psycopg

from faultrun.rig.postgres import Postgres
from faultrun.rig.proxy import Proxy

_READ_ONLY = "default_transaction_read_only"
# Of a deadlock, a node is the victim. This gives way only to one that is frozen and holds locks.
_LOCK = """
set local lock_timeout = '2s';
set local deadlock_timeout = '1min';
lock table live_jobs, nodes, leader, cron_entries, wakeups, runs
"""
_SESSIONS = """
select application_name, count(*) from pg_stat_activity
where starts_with(application_name, 'stepwell node ')
group by 1 having bool_or(wait_event_type = 'Lock')
"""


async def refuse_writes(postgres: Postgres, proxies: list[Proxy], seconds: float) -> None:
    """Open sessions turn read-only. Then they are replaced by ones that stay so for good."""

    async def alter(change: str) -> None:
        statements = (f"set {_READ_ONLY} = off", f"alter {change}", "select pg_reload_conf()")
        await asyncio.to_thread(postgres.primary.execute, *statements)

    await alter(f"database postgres set {_READ_ONLY} = on")
    await alter(f"system set {_READ_ONLY} = on")
    await asyncio.sleep(seconds / 2)
    for proxy in proxies:
        proxy.drop()
    await asyncio.sleep(seconds / 2)
    await alter(f"system reset {_READ_ONLY}")
    await alter(f"database postgres reset {_READ_ONLY}")


async def hold_locks(postgres: Postgres, seconds: float) -> Counter[str]:
    """Returns the most sessions that each blocked node had on the server meanwhile."""
    url, options = postgres.primary.url, "-c search_path=stepwell"
    async with await psycopg.AsyncConnection.connect(url, options=options) as conn:
        while not await _lock(conn):
            await asyncio.sleep(1)
        peaks, before = Counter[str](), Counter[str]()
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            await conn.execute("select pg_stat_clear_snapshot()")
            now = Counter(dict(await (await conn.execute(_SESSIONS)).fetchall()))
            # Only what two looks have seen: a session that is closed takes a moment to go.
            peaks, before = peaks | (now & before), now
            await asyncio.sleep(0.25)
        await conn.rollback()
    return peaks


async def _lock(conn: psycopg.AsyncConnection[Any]) -> bool:
    with suppress(psycopg.errors.LockNotAvailable):
        await conn.execute(_LOCK)
        return True
    await conn.rollback()
    return False
