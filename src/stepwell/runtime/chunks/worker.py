"""A function that is given many jobs at once."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, NoReturn, ParamSpec, Protocol, TypeVar

from pydantic import ValidationError

from stepwell.errors import ConfigError, InvalidInput
from stepwell.queue import checks
from stepwell.queue.jobs.arguments import Arguments, explain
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
    """Its arguments, as the worker's item type."""

    def _own_transaction(self) -> NoReturn:
        # Each would hold a connection until the call ends, and the call would wait for more.
        raise ConfigError(
            f"{self.worker}: a job in a chunk has no transaction of its own: write through "
            "your own connection, in a way that is safe to repeat"
        )


class ChunkWorker(Worker[P, Any]):
    """What `@app.chunk_worker` makes of a function. `new` takes the item type's parameters."""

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

    def new(self, /, *args: P.args, **kwargs: P.kwargs) -> NewJob:
        job = super().new(*args, **kwargs)
        self.item_of(self.arguments.decode(job.spec["args"]))  # The class has checks of its own.
        return job

    def item_of(self, arguments: Mapping[str, Any]) -> Any:
        try:
            return self._item_type(**arguments)
        except ValidationError as error:
            raise InvalidInput(f"{self.name}: wrong arguments: {explain(error)}") from None

    def require_slots(self, limits: Mapping[str, int]) -> None:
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
        return Arguments(self._item_type)


class ChunkDecorator(Protocol[P, T]):
    """What `app.chunk_worker(...)` returns."""

    def __call__(self, function: Callable[[list[Member[T]]], Any], /) -> ChunkWorker[P]: ...
