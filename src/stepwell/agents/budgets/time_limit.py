"""A budget's time limit.

Once the time is up, no step or tool begins, every wait ends, and a model call is cut off.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import datetime

from stepwell.agents.budgets.budget import read_accounts
from stepwell.agents.errors import OverBudget
from stepwell.agents.models import ModelError
from stepwell.queue import checks
from stepwell.queue.db.statement import Statement, scalar
from stepwell.queue.jobs.new_job import NewJob
from stepwell.queue.jobs.returns import Snooze
from stepwell.runtime.connections.database import Database

TIME_IS_UP = "the budget's time is up"


class TimeLimit:
    def __init__(self, seconds_left: float) -> None:
        self._ends_at = time.monotonic() + seconds_left

    @classmethod
    async def of(cls, database: Database, accounts: str) -> "TimeLimit | None":
        """Return the earliest limit of a run and its ancestors, by the database's clock."""
        if all(each.max_seconds is None for each in read_accounts(accounts)):
            return None
        left = await database.run(
            Statement("select {schema}.seconds_left(%(of)s)", {"of": accounts}, scalar)
        )
        return None if left is None else cls(left)

    @property
    def seconds_left(self) -> float:
        return max(self._ends_at - time.monotonic(), 0)

    def shorten(self, wait: Snooze) -> Snooze:
        return replace(wait, delay=min(checks.seconds("a wait", wait.delay), self.seconds_left))

    def hasten(self, step: NewJob) -> NewJob:
        """Make a step due no later than the limit, when it will fail its run."""
        delay = step.spec.get("delay", 0)
        if (at := step.spec.get("at")) is not None:
            delay = datetime.fromisoformat(at).timestamp() - time.time()
        return step.options(delay=self.seconds_left) if delay > self.seconds_left else step

    @asynccontextmanager
    async def cutting_off(self) -> AsyncIterator[None]:
        """Cancel the enclosed model call when the time is up, and raise OverBudget."""
        if left := self.seconds_left:
            timer = asyncio.timeout(left)
            try:
                async with timer:
                    yield
                return
            except ModelError as error:
                # Retry no later than the limit, so that the run fails on time and for its budget.
                if error.retry_after:
                    error.retry_after = min(error.retry_after, self.seconds_left + 0.001)
                raise
            except TimeoutError:
                if not timer.expired():
                    raise
        raise OverBudget(TIME_IS_UP)
