"""The client's side of enqueueing."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Protocol

from stepwell.errors import InvalidInput
from stepwell.queue.encryption import envelope
from stepwell.queue.encryption.keyring import Keyring, no_key_for
from stepwell.queue.jobs.arguments import Arguments
from stepwell.queue.jobs.definition import Definition
from stepwell.queue.jobs.new_job import JobRef, NewJob, require_job
from stepwell.queue.jobs.returns import Next
from stepwell.queue.lifecycle import enqueue, workers
from stepwell.runtime.client.middleware import EnqueueMiddleware, successors_of, with_successors
from stepwell.runtime.connections.caller import AsyncConn, SyncConn
from stepwell.runtime.connections.database import Database
from stepwell.runtime.connections.pool import Runner
from stepwell.telemetry import jobs as telemetry


class PreparedJobs(NamedTuple):
    specs: list[Mapping[str, Any]]
    inserted: Callable[[list[int]], None]
    """A callback that must be given the new jobs' ids after the insert."""


class LocalNode(Protocol):
    def hint(self, queues: Iterable[str]) -> None:
        """Tell the node that these queues have new jobs. Any thread may call this."""


class LocalWorker(Protocol):
    arguments: Arguments
    definition: Definition


class LocalWorkers(Protocol):
    def get(self, name: str, /) -> LocalWorker | None: ...


class Enqueuer:
    def __init__(
        self,
        database: Database,
        middleware: EnqueueMiddleware,
        keyring: Keyring,
        local_workers: LocalWorkers,
    ) -> None:
        self._local_workers = local_workers
        self.database = database
        self.keyring = keyring
        self.notify = database.notify
        self._middleware = middleware
        self.local_nodes: set[LocalNode] = set()

    @property
    def has_middleware(self) -> bool:
        return bool(self._middleware)

    async def enqueue(self, jobs: Iterable[NewJob], conn: AsyncConn | None) -> list[JobRef]:
        if not (batch := _listed(jobs)):
            return []
        conn = await self.database.joined(conn)
        with self.sending(await self.resolve(batch, conn), hint=conn is None) as send:
            refs = await self.database.run(enqueue.insert(send.specs, self.notify), conn)
            send.inserted([ref.id for ref in refs])
        self.database.uncommitted.add(ref.id for ref in refs if not ref.duplicate)
        return refs

    def enqueue_sync(self, jobs: Iterable[NewJob], conn: SyncConn | None) -> list[JobRef]:
        if not (batch := _listed(jobs)):
            return []
        conn = self.database.joined_sync(conn)
        with self.sending(self.resolve_sync(batch, conn), hint=conn is None) as send:
            refs = self.database.run_sync(enqueue.insert(send.specs, self.notify), conn)
            send.inserted([ref.id for ref in refs])
        self.database.uncommitted.add(ref.id for ref in refs if not ref.duplicate)
        return refs

    async def resolve(self, jobs: list[NewJob], conn: AsyncConn | None) -> list[NewJob]:
        """Give the jobs that were made by name their workers' options.

        The database would do that too. But middleware must see those options, and the plain
        arguments of an encrypted worker must not be sent at all.
        """
        if not (names := _names_to_look_up(jobs)):
            return jobs
        return self._completed(jobs, await self.database.run(workers.look_up(names), conn))

    def resolve_sync(self, jobs: list[NewJob], conn: SyncConn | None) -> list[NewJob]:
        if not (names := _names_to_look_up(jobs)):
            return jobs
        return self._completed(jobs, self.database.run_sync(workers.look_up(names), conn))

    async def resolve_on(self, runner: Runner, jobs: list[NewJob]) -> list[NewJob]:
        """Like `resolve`, on a node's own connections."""
        if not (names := _names_to_look_up(jobs)):
            return jobs
        return self._completed(jobs, await runner.run(workers.look_up(names)))

    async def resolve_ticks(
        self, runner: Runner, jobs: list[NewJob], stored: Sequence[bool]
    ) -> list[NewJob]:
        """Like `resolve_on`. A `stored` job is also encrypted if its worker has since become so."""
        plain = [at for at, job in enumerate(jobs) if stored[at] and _is_plain(job)]
        if not (names := _names_to_look_up(jobs) | {jobs[at].worker for at in plain}):
            return jobs
        published = await runner.run(workers.look_up(names))
        jobs = self._completed(jobs, published)
        for at in plain:
            if self._is_encrypted(jobs[at].worker, published.get(jobs[at].worker)):
                jobs[at] = NewJob({**jobs[at].spec, "keyring": self.keyring})
        return jobs

    async def resolve_successors(self, runner: Runner, returned: Next) -> Next:
        jobs = successors_of(returned)
        if (resolved := await self.resolve_on(runner, jobs)) is jobs:
            return returned
        for before, job in zip(jobs, resolved, strict=True):
            if job is not before and "keyring" in job.spec and not self.keyring.ids():
                # MissingKey would have the parent run again without end, as it spends no attempt.
                raise InvalidInput(str(no_key_for(job.worker)))
        return with_successors(returned, resolved)

    def complete(self, job: NewJob, published: Definition | None) -> NewJob:
        """Complete a job by name, from its worker as published or else as this program has it.

        If neither knows the worker, the job stays as it is.
        """
        local = self._local_workers.get(job.worker)
        if (definition := published or (local.definition if local else None)) is None:
            return job
        spec = dict(job.spec)
        if local is not None and definition.shape is None and definition.reads_arguments(spec):
            with suppress(InvalidInput):  # Only the node that runs the job refuses its arguments.
                args, key_args = local.arguments.write_json(spec["args"])
                spec["key_args"] = key_args or args
        spec = definition.complete(spec)
        encrypted = self._is_encrypted(job.worker, published)
        # Arguments that were copied from a stored job are encrypted already.
        if encrypted and not (envelope.sealed_in(spec["args"]) and self.keyring.ids()):
            spec["keyring"] = self.keyring
        return NewJob(spec, None, definition)

    @contextmanager
    def sending(
        self, given: list[NewJob], *, hint: bool, parent_id: int | None = None
    ) -> Iterator[PreparedJobs]:
        """Wrap a statement that inserts jobs in the enqueue middleware and a span.

        With `hint`, the nodes in this process are told of the jobs afterwards. That is useful only
        if the statement commits.
        """
        with self._middleware.enqueueing(given) as jobs:
            counts = Counter([job.queue for job in jobs])
            only = jobs[0].spec if len(jobs) == 1 else {}
            with telemetry.sending(counts, only.get("worker"), only.get("partition")) as send:
                specs = [enqueue.spec_of(job, send.trace, parent_id) for job in jobs]
                yield PreparedJobs(specs, send.inserted)
        if hint:
            for node in tuple(self.local_nodes):
                node.hint(counts)

    def _is_encrypted(self, name: str, published: Definition | None) -> bool:
        local = self._local_workers.get(name)
        return bool((published and published.encrypted) or (local and local.definition.encrypted))

    def _completed(self, jobs: list[NewJob], published: Mapping[str, Definition]) -> list[NewJob]:
        return [
            self.complete(job, published.get(job.worker)) if "given" in job.spec else job
            for job in jobs
        ]


def _names_to_look_up(jobs: list[NewJob]) -> set[str]:
    return {job.worker for job in jobs if "given" in job.spec}


def _is_plain(job: NewJob) -> bool:
    return "keyring" not in job.spec and not envelope.sealed_in(job.spec["args"])


def _listed(jobs: Iterable[NewJob]) -> list[NewJob]:
    if not isinstance(jobs, Iterable):
        raise InvalidInput("enqueue_many takes a list of jobs; for one, use enqueue")
    return [require_job(job) for job in jobs]
