"""Firing the cron entries that one reading found due, so that none of them holds up the others."""

import asyncio
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from psycopg.errors import LockNotAvailable

from stepwell.queue.cron import ticks
from stepwell.queue.cron.cron_entries import CronEntry
from stepwell.queue.cron.ticks import Fired, StoredEntry, Tick
from stepwell.queue.cron.timing import Timing
from stepwell.queue.db.connection import is_transient
from stepwell.queue.encryption import envelope
from stepwell.queue.encryption.keyring import MissingKey
from stepwell.queue.jobs.new_job import NewJob
from stepwell.runtime.client.enqueuer import Enqueuer
from stepwell.runtime.connections.pool import Runner

_JOBS_AT_A_TIME = 1000
_SECONDS_FOR_A_ROUND = 0.5
_LONGEST_ERROR = 500


class Firing:
    """One round of firing, as of `now`. Ticks count as late by how long before `seen_at` they were.

    Attributes:
        fired: The ticks that this node fired.
        lost: Those whose entries had changed or were locked, as when another node came first.
        failed: The entries that could not fire, each with the reason.
    """

    def __init__(
        self, runner: Runner, enqueuer: Enqueuer, now: datetime, seen_at: datetime
    ) -> None:
        self._runner = runner
        self._enqueuer = enqueuer
        self._now = now
        self._seen_at = seen_at
        self._worked_out: dict[tuple[Timing, int], tuple[list[datetime], datetime]] = {}
        self.fired: list[Tick] = []
        self.lost: list[Tick] = []
        self.failed: list[tuple[StoredEntry, str]] = []

    async def fire(self, due: Iterable[tuple[CronEntry, StoredEntry]]) -> None:
        """Fire as many as fit in a round, in order. The others stay due."""
        batch: list[Tick] = []
        jobs = size = 0
        for entry, stored in due:
            try:
                batch.append(tick := await self.plan(entry, stored))
            except Exception as error:
                self.failed.append((stored, _reason(error, entry.job)))
                continue
            jobs += len(tick.jobs)
            size += len(tick.jobs) * len(entry.job.spec["args"])
            if jobs >= _JOBS_AT_A_TIME or size >= ticks.BYTES_AT_A_TIME:
                break
        if batch:
            await self._commit_in_halves(batch)

    async def plan(self, entry: CronEntry, stored: StoredEntry) -> Tick:
        timing = stored.timing
        # A crowd that is due at one moment has few different timings.
        if (key := (timing, entry.backfill)) not in self._worked_out:
            timing.schedule.check_zone()
            self._worked_out[key] = timing.due(entry.backfill, self._now), timing.after(self._now)
            await asyncio.sleep(0)
        due, next_at = self._worked_out[key]
        times = [] if stored.paused else entry.to_fire(due, self._seen_at)
        spec = self._as_middleware_sees(entry.job.spec) if times else {}
        jobs = [NewJob({**spec, "due_at": each.isoformat()}) for each in times]
        return Tick(stored, jobs, next(iter(times), None), max([timing.next_at, *due]), next_at)

    async def commit(self, batch: Sequence[Tick]) -> Fired:
        enqueuer, now = self._enqueuer, self._now
        if not (jobs := [job for tick in batch for job in tick.jobs]):
            return await self._runner.run(ticks.fire(now, batch, [], enqueuer.notify))
        stored = [not tick.stored.in_code for tick in batch for _ in tick.jobs]
        jobs = await enqueuer.resolve_ticks(self._runner, jobs, stored)
        with enqueuer.sending(jobs, hint=True) as send:
            specs = send.specs if len(batch) == 1 else list(map(_in_a_trace_apart, send.specs))
            fired = await self._runner.run(ticks.fire(now, batch, specs, enqueuer.notify))
            send.inserted(fired.ids)
        return fired

    async def _commit_in_halves(self, whole: list[Tick]) -> None:
        """Halve a batch that fails, until only the entry at fault is left."""
        pending, ends_at = [whole], time.monotonic() + _SECONDS_FOR_A_ROUND
        while pending:
            batch = pending.pop()
            try:
                names = set((await self.commit(batch)).names)
            except Exception as error:
                if is_transient(error) and not isinstance(error, LockNotAvailable):
                    raise
                if middle := len(batch) // 2:
                    pending += [batch[middle:], batch[:middle]]
                    continue
                self.failed.append((batch[0].stored, _reason(error, *batch[0].jobs[:1])))
                if time.monotonic() > ends_at:
                    return
            else:
                for tick in batch:
                    (self.fired if tick.stored.name in names else self.lost).append(tick)

    def _as_middleware_sees(self, spec: Mapping[str, Any]) -> Mapping[str, Any]:
        """Decrypt stored arguments, if there is middleware. Otherwise a node needs no key."""
        if not (self._enqueuer.has_middleware and envelope.sealed_in(spec["args"])):
            return spec
        keyring = self._enqueuer.keyring
        return {**spec, "args": keyring.decrypt(spec["args"]), "keyring": keyring}


def _in_a_trace_apart(spec: Mapping[str, Any]) -> Mapping[str, Any]:
    """Keep the jobs of unrelated schedules from continuing the one span that enqueues them all."""
    return {**spec, "continue_trace": False} if spec.get("continue_trace") else spec


def _reason(error: Exception, job: NewJob | None = None) -> str:
    """Describe an error for the entry's row and the log. Its text may quote the job's arguments."""
    if isinstance(error, LockNotAvailable):
        return "another transaction holds a lock that its job needs, such as its unique key"
    encrypted = job is not None and "keyring" in job.spec and not isinstance(error, MissingKey)
    message = envelope.HIDDEN if encrypted else str(error).partition("\n")[0][:_LONGEST_ERROR]
    return "".join(c if c.isprintable() else "?" for c in f"{type(error).__name__}: {message}")
