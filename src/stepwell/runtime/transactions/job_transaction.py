"""A job's own transaction, which begins and ends on the node's event loop."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from typing import Any, Literal

from stepwell.errors import ClaimLost, DatabaseUnavailable, InvalidInput
from stepwell.queue.lifecycle.finish import Finished, Outcome
from stepwell.runtime.transactions import blame, pool
from stepwell.runtime.transactions.pool import TransactionPools

logger = logging.getLogger("stepwell")

Method = Literal["transaction", "transaction_sync", "session", "session_sync", "atomic"]

_SECONDS_BETWEEN_TRIES = 0.5


class JobTransaction(ABC):
    """What every kind of transaction does for the attempt that it belongs to.

    `method` is the method of `Job` that began it, and `source` is that method's argument.
    """

    def __init__(self, pools: TransactionPools, method: Method, source: object = None) -> None:
        self._pools = pools
        self._method = method
        self._source = source
        self._pool = pools.for_tasks if method in ("transaction", "session") else pools.for_threads
        self._handle: Any = None
        self._beginning = asyncio.Lock()
        self._over = False
        self.trouble = blame.Trouble()
        self.callback_error: BaseException | None = None
        """What an ORM's callback raised once the transaction had ended."""

    @property
    @abstractmethod
    def is_troubled(self) -> bool:
        """Whether the database may have had a part in the worker's failure."""

    def is_to_blame_for(self, failure: BaseException) -> bool:
        """Whether the database caused this failure of a worker that is still running."""
        return self.is_troubled and self._trouble_so_far().blame(failure)[0] != "job"

    def _trouble_so_far(self) -> blame.Trouble:
        return self.trouble

    @abstractmethod
    async def flush(self) -> None:
        """Send the writes that the worker has left pending. This counts as the worker's time."""

    @abstractmethod
    async def end(self, outcome: Outcome | None) -> Finished | None:
        """Commit with `outcome` if the claim still holds. With no outcome, roll back.

        Returns None if nothing is stored of the outcome, as when the transaction was read-only.
        """

    @abstractmethod
    def abandon(self) -> None:
        """Free the locks of a worker, or a task of its own, that goes on after its attempt."""

    @abstractmethod
    async def _begin(self) -> Any:
        """Try once to begin, and return what the worker writes through."""

    def require_begun_with(self, method: Method, source: object) -> None:
        if method != self._method:
            raise InvalidInput(
                f"an attempt has one transaction: this job has begun with {self._method}(), and "
                f"must keep to it, so it cannot also use {method}()"
            )
        if source != self._source:
            other = "database alias" if method == "atomic" else "sessionmaker"
            raise InvalidInput(
                f"an attempt has one transaction: this job has called {method}() with another "
                f"{other}, and must keep to it"
            )

    async def handle(self) -> Any:
        """Return what the worker writes through. The first call begins the transaction."""
        async with self._beginning:
            if self._handle is None:
                self._handle = await self._begin_through_outage()
        return self._handle

    def handle_sync(self) -> Any:
        if self._handle is not None:
            return self._handle
        return asyncio.run_coroutine_threadsafe(self.handle(), self._pools.loop).result()

    async def _begin_through_outage(self) -> Any:
        failed_at = None
        while True:
            try:
                self._require_wanted()
                return await self._begin()
            except DatabaseUnavailable as error:
                if failed_at is None:
                    failed_at = time.monotonic()
                    logger.warning("a job's transaction is waiting for the database: %s", error)
                elif time.monotonic() - failed_at > pool.SECONDS_TO_WAIT:
                    self.trouble.outage = error
                    raise
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)

    def _require_wanted(self) -> None:
        if self._over or self._pools.closed:
            raise ClaimLost("the attempt ended while it waited for a connection")
