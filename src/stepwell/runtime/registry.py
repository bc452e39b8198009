"""The workers that an app knows, by name."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from stepwell.errors import ConfigError
from stepwell.queue.jobs.new_job import NewJob
from stepwell.runtime.chunks.worker import ChunkWorker
from stepwell.runtime.worker import Worker


class Registry:
    def __init__(self) -> None:
        self._workers: dict[str, Worker[..., Any]] = {}
        self.names: list[str] = []
        self.prefixes: list[str] = []
        self._unpublished: set[str] = set()
        self.checks: list[Callable[[], object]] = []
        """Checks that need every module to be loaded. A node runs them before it starts."""
        self.details: dict[str, Callable[[], Mapping[str, Any]]] = {}
        """By a worker's name, what a higher layer publishes with its definition for its own SQL."""

    def add(self, worker: Worker[..., Any], *, publish: bool = True) -> None:
        """A worker that no program enqueues by name need not be published."""
        names = list(dict.fromkeys([worker.name, *worker.aliases]))
        for name in names:
            if taken := self._workers.get(name):
                raise ConfigError(
                    f'there is already a worker named "{name}", in '
                    f"{taken.function.__module__}: give one of them another name="
                )
        self._workers.update(dict.fromkeys(names, worker))
        self.names += names
        if not publish:
            self._unpublished.update(names)
        self.checks.append(worker.arguments.check)
        prefixes = [name[:-1] for name in names if name.endswith("*")]
        self.prefixes = sorted(self.prefixes + prefixes, key=len, reverse=True)

    def require_slots(self, limits: Mapping[str, int]) -> None:
        for worker in self:
            if isinstance(worker, ChunkWorker):
                worker.require_slots(limits)

    def check_scheduled(self, job: NewJob) -> None:
        if worker := self.get(job.worker):
            worker.check_scheduled(job)

    def definitions(self, names: Iterable[str]) -> dict[str, Mapping[str, Any]]:
        """Return what a node publishes under each of these names."""
        return {name: self._published(name) for name in names if name not in self._unpublished}

    def get(self, name: str) -> Worker[..., Any] | None:
        return self[name] if name in self else None  # noqa: SIM401

    def __getitem__(self, name: str) -> Worker[..., Any]:
        if worker := self._workers.get(name):
            return worker
        for prefix in self.prefixes:
            if name.startswith(prefix):
                return self._workers[prefix + "*"]
        raise KeyError(name)

    def __contains__(self, name: str) -> bool:
        return name in self._workers or name.startswith(tuple(self.prefixes))

    def __iter__(self) -> Iterator[Worker[..., Any]]:
        return iter(dict.fromkeys(self._workers.values()))

    def _published(self, name: str) -> Mapping[str, Any]:
        definition, details = self._workers[name].published(), self.details.get(name)
        return definition if details is None else {**definition, "details": details()}
