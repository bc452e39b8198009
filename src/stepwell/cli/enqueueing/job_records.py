"""Makes jobs out of plain JSON values."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from stepwell.cli import times
from stepwell.errors import InvalidInput
from stepwell.queue import checks, json_text
from stepwell.queue.jobs.new_job import NewJob, Options, apply_options
from stepwell.queue.jobs.unique import Unique
from stepwell.runtime.registry import Registry
from stepwell.runtime.worker import Worker

_KEYS = {"worker", "args", *Options.__annotations__}
_UNIQUE_KEYS = [field.name for field in fields(Unique)]


class JobRecords:
    """Makes jobs from records, whose options override `defaults`, which override the worker's.

    If `workers` is None, any name and any arguments are accepted. If `only` names a worker, each
    record holds just the arguments for that worker.
    """

    def __init__(
        self, workers: Registry | None, only: str | None, defaults: Mapping[str, Any]
    ) -> None:
        self._workers = workers
        self._only = only
        self._defaults = self._options(defaults)
        # Checked now, so that a mistake in the command is not reported as a line's error.
        apply_options({}, self._defaults)
        if only is not None:
            self._find(only)

    def job_of_line(self, record: dict[str, Any]) -> NewJob:
        if self._only is not None:
            if "worker" in record and ("args" in record or record["worker"] == self._only):
                raise InvalidInput(
                    f'this is a whole job, not the arguments of "{self._only}": leave the '
                    "worker's name out of the command"
                )
            return self.job(self._only, record)
        if "worker" not in record:
            raise InvalidInput(
                'it has no "worker": write {"worker": NAME, "args": {...}}, or, if each line is '
                "just arguments, name the worker in the command"
            )
        for key in record.keys() - _KEYS:
            checks.one_of("key", key, _KEYS)
        job = self.job(record.pop("worker"), record.pop("args", None))
        return job.options(**self._options(record)) if record else job

    def job(self, name: str, args: object) -> NewJob:
        if not isinstance(args, dict | None):
            raise InvalidInput(f"args must be a JSON object, not {json_text.dumps(args):.60}")
        job = NewJob.named(name, args)
        if worker := self._find(name):
            # The arguments are decoded as a node will decode them, and stored as by `worker.new`.
            written = worker.arguments.write_json(job.spec["args"])
            by_prefix = name not in (worker.name, *worker.aliases)
            job = worker.new_encoded(*written, name=name if by_prefix else None)
        return job.options(**self._defaults) if self._defaults else job

    def _find(self, name: str) -> Worker[..., Any] | None:
        _name("a worker's name", name)
        if self._workers is None:
            return None
        if name not in self._workers:
            checks.one_of("worker", name, self._workers.names)
        return self._workers[name]

    def _options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {key: self._option(key, value) for key, value in given.items() if value is not None}

    def _option(self, key: str, value: Any) -> Any:
        match key:
            case "delay" | "timeout" | "period":
                return times.duration(key, value)
            case "priority" | "max_attempts" | "weight" if (
                isinstance(value, float) and value.is_integer()
            ):
                return int(value)  # Data frames write an integer column with gaps as floats.
            case "queue":
                return _name(key, value)
            case "at":
                return times.moment(key, value)
            case "follow_up":
                return self._find(value) or NewJob.named(value)
            case "unique" if isinstance(value, dict):
                for part in value:
                    checks.one_of("key of unique", part, _UNIQUE_KEYS)
                return Unique(**self._options(value))
        return value


def _name(what: str, value: object) -> str:
    """Refuses a name with a stray space, which is invisible and would leave the job unclaimed."""
    if (name := checks.name(what, value)) != name.strip():
        raise InvalidInput(f"{what} {name!r} begins or ends with a space: remove it")
    return name
