"""A client's way through an outage."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import psycopg

from faultrun.rig.postgres import PAUSE
from stepwell.queue.db.connection import is_transient

T = TypeVar("T")


async def persist(call: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await call()
        except Exception as error:
            if not (is_transient(error) or isinstance(error, psycopg.OperationalError)):
                raise
        await asyncio.sleep(PAUSE)
