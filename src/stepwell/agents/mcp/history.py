"""What the attempts at one call have done, kept in its job's checkpoint."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from stepwell.agents.mcp.failure import Failure
from stepwell.runtime.job import Job
from stepwell.runtime.worker import default_backoff

_SENT = "sent"
_MOST_WAITS = 30
_MOST_SECONDS_WAITED = 300


class CallHistory:
    def __init__(self, job: Job) -> None:
        self._job = job

    @property
    def is_spent(self) -> bool:
        """Whether a call that may not be repeated was sent, and not refused."""
        return bool(self._job.checkpoint == _SENT)

    @property
    def maybe_ran(self) -> bool:
        return self.is_spent or "maybe_ran" in self._facts

    @asynccontextmanager
    async def sending(self, *, repeatable: bool) -> AsyncIterator[None]:
        """Records the enclosed call before it is sent, and takes that back if it did not run."""
        before = self._facts
        await self._job.save_checkpoint({**before, "maybe_ran": True} if repeatable else _SENT)
        try:
            yield
        except Failure as failure:
            if not failure.maybe_ran:
                await self._job.save_checkpoint(before)
            raise

    async def book_wait(self, failure: Failure) -> float | None:
        """Returns how long to wait for a busy server, or None if the call has waited enough."""
        waits = self._facts.get("waits", [])
        pause = failure.retry_after or default_backoff(len(waits) + 1, failure)
        if len(waits) >= _MOST_WAITS or sum(waits) + pause > _MOST_SECONDS_WAITED:
            return None
        await self._job.save_checkpoint({**self._facts, "waits": [*waits, pause]})
        return pause

    @property
    def _facts(self) -> dict[str, Any]:
        stored = self._job.checkpoint
        return stored if isinstance(stored, dict) else {}
