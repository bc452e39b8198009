"""Giving a worker's options to the jobs that were enqueued by name before it was published."""

import hashlib
import logging
from collections.abc import Mapping
from typing import Any

from stepwell.queue.encryption import envelope
from stepwell.queue.encryption.keyring import MissingKey
from stepwell.queue.jobs.definition import Definition
from stepwell.queue.jobs.new_job import NewJob
from stepwell.queue.lifecycle import workers
from stepwell.queue.lifecycle.enqueue import spec_of
from stepwell.runtime.client.enqueuer import Enqueuer
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.registry import Registry

logger = logging.getLogger("stepwell")


class Resolver:
    """It looks for such jobs at each poll, since their transaction may commit at any time."""

    def __init__(self, runner: Runner, registry: Registry, enqueuer: Enqueuer, poll: float) -> None:
        self._runner = runner
        self._registry = registry
        self._enqueuer = enqueuer
        self._poll = poll
        self._reached = 0
        self._without_key: set[str] = set()

    async def catch_up(self) -> None:
        while await self.resolve() == 0:
            pass

    async def resolve(self) -> float:
        """Resolve a portion of the jobs. Returns 0 while there may be more."""
        registry = self._registry
        found = workers.with_unresolved_jobs(registry.names, registry.prefixes)
        after, self._reached = self._reached, 0
        if not (names := await self._runner.run(found)):
            return self._poll
        encrypted: dict[str, bool] = {}
        sealed: dict[int, Mapping[str, Any]] = {}
        for name, definition in (await self._runner.run(workers.look_up(names))).items():
            if not (definition.encrypted or registry[name].encrypted):
                encrypted[name] = False
                continue
            try:
                jobs = await self._runner.run(workers.unresolved(name, after))
                sealed |= {job.id: self._sealed(name, definition, job) for job in jobs}
                encrypted[name] = True
            except MissingKey as error:
                if name not in self._without_key:
                    logger.error("jobs of %s wait for a node with a key: %s", name, error)
                self._without_key.add(name)
        portion = workers.resolve(encrypted, after, sealed, self._enqueuer.notify)
        reached = await self._runner.run(portion)
        self._reached = reached or 0
        return 0 if self._reached else self._poll

    def _sealed(
        self, name: str, definition: Definition, job: workers.Unresolved
    ) -> Mapping[str, Any]:
        seen = {"was": hashlib.sha256(job.args.encode()).hexdigest()}
        # A follow-up's arguments are copies of stored values, which are encrypted where need be.
        if "ended" in job.call["given"] or envelope.sealed_in(job.args):
            return seen
        named = NewJob({**job.call, "worker": name, "args": job.args})
        try:
            spec = spec_of(self._enqueuer.complete(named, definition), trace=None)
        except MissingKey:
            raise
        except (ValueError, RecursionError):  # Python cannot read it, so its attempt will fail.
            return seen | {"args": self._enqueuer.keyring.encrypt(job.args)}
        return seen | {key: spec[key] for key in ("args", "unique") if key in spec}
