"""A function that is given many jobs at once."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, NoReturn, ParamSpec, Protocol, TypeVar

from stepwell.errors import ConfigError
from stepwell.queue import checks
from stepwell.queue.jobs.arguments import Arguments
from stepwell.queue.jobs.item_arguments import item_arguments
from stepwell.queue.jobs.new_job import NewJob
from stepwell.runtime.client.enqueuer import Enqueuer
from stepwell.runtime.job import Job
from stepwell.runtime.worker import Worker, WorkerOptions

P = ParamSpec("P")
T = TypeVar("T")

LARGEST_CHUNK = 10_000


class Member(Job, Generic[T]):
    """One job of a chunk."""

    __slots__ = ("item",)
    item: T
    """The job's arguments, as an instance of the worker's item type."""

    def _own_transaction(self, method: object, source: object = None) -> NoReturn:
        # Each job would hold a connection until the call ends, so the call could exhaust the pool
        # and then wait for ever.
        raise ConfigError(
            f"{self.worker}: a job in a chunk has no transaction of its own: write through "
            "your own connection, in a way that is safe to repeat"
        )


class ChunkWorker(Worker[P, Any]):
    """A function that is registered with `@app.chunk_worker`."""

    job_type = Member

    def __init__(
        self,
        function: Callable[..., Any],
        enqueuer: Enqueuer,
        options: WorkerOptions,
        item_type: Callable[P, Any],
        size: int,
        wait: checks.Duration,
    ) -> None:
        if not isinstance(item_type, type):
            raise ConfigError(
                "chunk_worker first takes the class of one job's arguments, such as a dataclass, "
                f"not {item_type!r}"
            )
        self._item_type = item_type
        self.size = checks.integer("a chunk's size", size, 1, LARGEST_CHUNK)
        self.wait = checks.seconds("a chunk's wait", wait)
        super().__init__(function, enqueuer, options)
        if self.isolated:
            raise ConfigError(
                f"{self.name}: a chunk worker cannot take isolate=, since killing one job would "
                "kill its whole chunk: have an isolated worker take a list instead"
            )

    def new(self, /, *args: P.args, **kwargs: P.kwargs) -> NewJob:
        """Return a job, without enqueueing it. The arguments are those of the item type."""
        job = super().new(*args, **kwargs)
        # The item type may have validation of its own.
        self.item_of(self.arguments.decode(job.spec["args"]))
        return job

    def item_of(self, arguments: Mapping[str, Any]) -> Any:
        """Build an instance of the item type from one job's decoded arguments."""
        return self._item_arguments.item(arguments)

    def require_slots(self, limits: Mapping[str, int]) -> None:
        """Raise `ConfigError` if the limit of the worker's queue is too low to fill a chunk."""
        if (limit := limits.get(self.queue, self.size)) < self.size:
            raise ConfigError(
                f"{self.name}: each job of a chunk takes a slot, so a chunk of {self.size:,} never "
                f'fills in "{self.queue}", whose limit is {limit:,}: lower size=, or set '
                f'App(queues={{"{self.queue}": {2 * self.size}}}) for two chunks at a time'
            )

    def _read_signature(self) -> Arguments:
        own = Arguments(self.function)
        if len(own.names) != 1:
            raise ConfigError(
                f"{self.name}: a chunk worker takes one parameter, "
                f'"jobs: list[Member[{self._item_type.__name__}]]"'
            )
        self._item_arguments = item_arguments(self._item_type)
        return self._item_arguments


class ChunkDecorator(Protocol[P, T]):
    """The decorator that `app.chunk_worker(...)` returns."""

    def __call__(self, function: Callable[[list[Member[T]]], Any], /) -> ChunkWorker[P]: ...
