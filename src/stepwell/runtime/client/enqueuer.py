"""The client's side of enqueueing."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from stepwell.errors import InvalidInput
from stepwell.queue.encryption.keyring import Keyring
from stepwell.queue.jobs.new_job import JobRef, NewJob, require_job
from stepwell.queue.lifecycle import enqueue
from stepwell.runtime.client.middleware import EnqueueMiddleware
from stepwell.runtime.connections.caller import AsyncConn, SyncConn
from stepwell.runtime.connections.database import Database
from stepwell.telemetry import jobs as telemetry


class PreparedJobs(NamedTuple):
    specs: list[Mapping[str, Any]]
    inserted: Callable[[list[int]], None]
    """A callback that must be given the new jobs' ids after the insert."""


class LocalNode(Protocol):
    def hint(self, queues: Iterable[str]) -> None:
        """Tell the node that these queues have new jobs. Any thread may call this."""


class Enqueuer:
    def __init__(self, database: Database, middleware: EnqueueMiddleware, keyring: Keyring) -> None:
        self._database = database
        self.keyring = keyring
        self.notify = database.notify
        self._middleware = middleware
        self.local_nodes: set[LocalNode] = set()

    async def enqueue(self, jobs: Iterable[NewJob], conn: AsyncConn | None) -> list[JobRef]:
        if not (batch := _listed(jobs)):
            return []
        with self.sending(batch, hint=conn is None) as send:
            refs = await self._database.run(enqueue.insert(send.specs, self.notify), conn)
            send.inserted([ref.id for ref in refs])
        return refs

    def enqueue_sync(self, jobs: Iterable[NewJob], conn: SyncConn | None) -> list[JobRef]:
        if not (batch := _listed(jobs)):
            return []
        with self.sending(batch, hint=conn is None) as send:
            refs = self._database.run_sync(enqueue.insert(send.specs, self.notify), conn)
            send.inserted([ref.id for ref in refs])
        return refs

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
            with telemetry.sending(counts, jobs[0].worker if len(jobs) == 1 else None) as send:
                specs = [enqueue.spec_of(job, send.trace, parent_id) for job in jobs]
                yield PreparedJobs(specs, send.inserted)
        if hint:
            for node in tuple(self.local_nodes):
                node.hint(counts)


def _listed(jobs: Iterable[NewJob]) -> list[NewJob]:
    if not isinstance(jobs, Iterable):
        raise InvalidInput("enqueue_many takes a list of jobs; for one, use enqueue")
    return [require_job(job) for job in jobs]
