"""A job's use of an ORM's connection, which takes one place in the node's transaction pool."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import TypeVar, cast

from stepwell.errors import DatabaseUnavailable
from stepwell.runtime.concurrency.threads import Ending
from stepwell.runtime.transactions import control
from stepwell.runtime.transactions.orm import drivers
from stepwell.runtime.transactions.orm.connection import OrmConnection
from stepwell.runtime.transactions.pool import TransactionPool, TransactionPools

T = TypeVar("T")


class Checkout:
    """Makes the connection's blocking calls where they belong, one at a time.

    A call is never cancelled. If nobody waits for it any longer, the connection is broken, which
    ends the call. The caller has taken the place, and `close` frees it.
    """

    def __init__(
        self,
        conn: OrmConnection,
        pools: TransactionPools,
        pool: TransactionPool,
        start_blocking: Callable[[Callable[[], object]], asyncio.Future[Ending[object]]],
    ) -> None:
        self._conn = conn
        self._pools = pools
        self._pool = pool
        self._start_blocking = start_blocking
        self._call: asyncio.Future[Ending[object]] | None = None
        self.closing: asyncio.Task[None] | None = None
        self.callback_error: BaseException | None = None
        pools.on_close.add(self.interrupt)

    async def call(self, function: Callable[[], T], seconds: float | None = None) -> T:
        if self.closing is not None:
            raise DatabaseUnavailable("the connection of the job's transaction has been broken")
        call = self._call = self._start(function)
        try:
            await asyncio.wait([call], timeout=seconds)
        finally:
            if not call.done():
                self.interrupt()
        if not call.done():
            raise DatabaseUnavailable(f"PostgreSQL gave no answer in {seconds:g} s")
        if isinstance(ending := call.result(), BaseException):
            raise ending
        return cast("T", ending[0])

    async def roll_back(self) -> None:
        try:
            await self.call(self._conn.roll_back, control.deadline(None))
        except Exception:
            self.interrupt()

    def interrupt(self) -> asyncio.Task[None]:
        """Close the connection although it may be in use, and although its thread may be stuck."""
        return self.close(broken=True)

    def close(self, *, broken: bool = False) -> asyncio.Task[None]:
        if self.closing is None:
            self.closing = self._pools.loop.create_task(self._close(broken))
        return self.closing

    async def _close(self, broken: bool) -> None:
        with ExitStack() as place:
            place.callback(self._pools.on_close.discard, self.interrupt)
            place.callback(self._pool.free_place)
            if broken:
                await drivers.interrupt(lambda: self._conn.driver)
                place.close()
            if self._call is not None:
                await asyncio.wait([self._call])
            await asyncio.wait([closed := self._start(partial(self._conn.close, broken=broken))])
        if isinstance(error := closed.result(), BaseException) and not broken:
            self.callback_error = error

    def _start(self, function: Callable[[], object]) -> asyncio.Future[Ending[object]]:
        if self._conn.in_greenlet is None:
            return self._start_blocking(function)
        return asyncio.create_task(_ending_of(self._conn.in_greenlet(function)))


async def _ending_of(call: Awaitable[T]) -> Ending[T]:
    try:
        return (await call,)
    except BaseException as error:  # A task would let SystemExit stop the node's loop.
        return error
