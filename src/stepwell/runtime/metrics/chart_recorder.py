"""The counts that a node stores for the dashboard's charts. An attempt costs a few additions."""

import asyncio
import time
from collections import defaultdict
from dataclasses import asdict, dataclass

from stepwell.queue.admin import charts
from stepwell.queue.db.statement import Schema
from stepwell.queue.lifecycle.claim import Claim
from stepwell.queue.lifecycle.finish import Verdict
from stepwell.queue.storage import tables
from stepwell.runtime.connections.pool import Runner

_SECONDS_BETWEEN_RECORDS = 3.0
_SECONDS_BETWEEN_SAMPLES = 50.0  # Under a minute, so that every minute gets its sample.


@dataclass(slots=True)
class _Tally:
    attempts: int = 0
    completed: int = 0
    retried: int = 0
    discarded: int = 0
    waited: float = 0
    longest_wait: float = 0

    def add(self, claim: Claim, verdict: Verdict) -> None:
        self.attempts += 1
        self.waited += claim.waited
        if claim.waited > self.longest_wait:
            self.longest_wait = claim.waited
        if verdict == "completed":
            self.completed += 1
        elif verdict in ("retry", "rescued"):
            self.retried += 1
        elif verdict == "discarded":
            self.discarded += 1


class ChartRecorder:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._tallies: defaultdict[tuple[str, int], _Tally] = defaultdict(_Tally)
        self._ended: list[tuple[Claim, Verdict]] = []

    def count(self, claim: Claim, verdict: Verdict) -> None:
        """Note an ended attempt.

        The database is idle while this runs between two exchanges, so the summing is deferred.
        """
        if not self._ended:
            asyncio.get_running_loop().call_soon(self._sum_up)
        self._ended.append((claim, verdict))

    def _sum_up(self) -> None:
        ended, self._ended, second = self._ended, [], int(time.monotonic())
        for claim, verdict in ended:
            if verdict not in ("lost", "released"):
                self._tallies[claim.queue, second].add(claim, verdict)

    async def record(self) -> float:
        """Store the counts. They are dropped on failure, since the write may have committed."""
        self._sum_up()
        tallies, self._tallies = self._tallies, defaultdict(_Tally)
        if tallies:
            now = time.monotonic()
            await self._runner.run(
                charts.record_activity(
                    [
                        {"queue": queue, "age": now - second, **asdict(tally)}
                        for (queue, second), tally in tallies.items()
                    ]
                )
            )
        return _SECONDS_BETWEEN_RECORDS

    async def sample(self, schema: Schema) -> float:
        """Store a sample of the tables' statistics. Only the leader calls this."""
        await self._runner.run(charts.sample_storage(await self._runner.run(tables.read(schema))))
        return _SECONDS_BETWEEN_SAMPLES
