"""A job that is yet to be enqueued, and its options."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Protocol, TypedDict, Unpack

from stepwell.errors import InvalidInput
from stepwell.queue import checks, json_text
from stepwell.queue.jobs.definition import Definition
from stepwell.queue.jobs.unique import Unique
from stepwell.queue.jobs.values import forms

DEFAULT_QUEUE = "default"
PRIORITIES = range(10)
DEFAULT_PRIORITY = 5
MAX_META_BYTES = 2**14


class FollowUp(Protocol):
    """A worker that takes one argument, `ended: Ended`, or `NewJob.named` with its name."""

    def as_follow_up(self) -> Mapping[str, Any]:
        """Return the worker's name and default options, which are stored for the follow-up."""
        ...


class CommonOptions(TypedDict, total=False):
    """The options that every kind of job takes, an agent's tools and steps included.

    Attributes:
        queue: `default` by default.
        priority: From 0, which runs first, to 9; 5 by default.
        max_attempts: How many attempts may fail; 20 by default.
        timeout: The time allowed for each attempt; no limit by default.
        delay: How long the job waits before it may start, by the database's clock.
        at: When the job may start, with a time zone.
        tags: Names to find the job by.
        meta: A small JSON object that travels with the job, for middleware to use.
        trace: `link` starts a new trace with a link back; `continue` stays in the enqueuer's.
        partition: The group, such as a tenant, whose share of the queue's limits the job uses.
        weight: How much each attempt takes from the queue's rate limit; 1 by default.
        sequence: A key. Jobs with the same key run one at a time, in the order of enqueueing.
        sequence_failure: Whether the sequence is to `continue` (the default) or `halt` if this
            job is discarded.
    """

    queue: str
    priority: int
    max_attempts: int
    timeout: checks.Duration | None
    delay: checks.Duration | None
    at: datetime | None
    tags: Collection[str]
    meta: Mapping[str, Any]
    trace: Literal["link", "continue"]
    partition: str | None
    weight: int
    sequence: str | None
    sequence_failure: Literal["continue", "halt"]


class Options(CommonOptions, total=False):
    """A job's options: all of `CommonOptions`, plus the two below.

    A worker sets options for all its jobs, and `.options()` sets them for one job.

    Attributes:
        unique: A key, a `Unique`, or True to use the worker and all its arguments as the key.
        follow_up: A worker that is enqueued if the job is cancelled or discarded.
    """

    unique: str | bool | Unique | None
    follow_up: FollowUp | None


@dataclass(frozen=True, slots=True)
class NewJob:
    """A job that is not enqueued yet, made by a worker's `.new()`.

    It is immutable, so it can be enqueued more than once.
    """

    spec: Mapping[str, Any]
    """The job in the form that the SQL function `insert_jobs` reads.

    A job by name has the key `given`, which lists the fields that its worker's options must leave.
    """
    parameters: Collection[str] | None = field(default=None, compare=False, repr=False)
    """The names of its worker's arguments, if they are known."""
    _definition: Definition | None = field(default=None, compare=False, repr=False)
    """Its worker's definition, if it is known."""

    @classmethod
    def named(
        cls, worker: str, args: Mapping[str, Any] | None = None, /, **options: Unpack[Options]
    ) -> "NewJob":
        """Make a job for a worker that this program does not import.

        At enqueue the job takes the worker's own options, except for those given here. The
        arguments are validated only by the node that runs the job.
        """
        checks.name("a worker's name", worker)
        if not isinstance(args, Mapping | None):
            raise InvalidInput(f"{worker}: arguments must be an object, not {type(args).__name__}")
        values = dict(args or {})
        spec = {"worker": worker, "args": forms.as_set(worker, values), "given": []}
        if (whole := forms.whole(worker, values)) != spec["args"]:
            spec["key_args"] = whole
        return cls(spec).options(**options)

    @property
    def worker(self) -> str:
        """The name of the worker that will run the job."""
        return str(self.spec["worker"])

    @property
    def queue(self) -> str:
        """The name of the job's queue, which is `default` unless an option sets it."""
        return str(self.spec.get("queue", DEFAULT_QUEUE))

    @property
    def args(self) -> dict[str, Any]:
        """The arguments as they are stored: plain JSON values."""
        return dict(json.loads(self.spec["args"]))

    @property
    def tags(self) -> list[str]:
        """A copy of the job's tags. To change them, use `.options(tags=...)`."""
        return list(self.spec.get("tags", ()))

    @property
    def meta(self) -> dict[str, Any]:
        """A copy of the job's metadata. To change it, use `.options(meta=...)`."""
        return dict(json.loads(self.spec.get("meta", "{}")))

    def options(self, **options: Unpack[Options]) -> "NewJob":
        """Return a copy of the job with these options changed."""
        spec = apply_options(self.spec, options, self.parameters)
        if self._definition is not None and "unique" in options:
            self._definition.set_key(spec)
        return NewJob(spec, self.parameters, self._definition)

    def as_follow_up(self) -> Mapping[str, Any]:
        """Return the name and options to use when this job is given as a `follow_up` option."""
        if "given" not in self.spec or self.args:
            raise InvalidInput(
                f"follow_up must be a worker, or NewJob.named({self.worker!r}) with no arguments"
            )
        # The database gives a follow-up its argument `ended`, and the ended job's trace.
        given = [*self.spec["given"], "ended", "continue_trace"]
        return {key: value for key, value in self.spec.items() if key != "args"} | {"given": given}


@dataclass(frozen=True, slots=True)
class JobRef:
    """An enqueued job. If `duplicate`, nothing was inserted and `id` is the existing job's."""

    id: int
    duplicate: bool = False


def require_job(job: object) -> NewJob:
    if not isinstance(job, NewJob):
        raise InvalidInput(f"expected a job made by worker.new(...), not {type(job).__name__}")
    return job


def apply_options(
    spec: Mapping[str, Any], options: Mapping[str, Any], parameters: Collection[str] | None = None
) -> dict[str, Any]:
    if options.get("delay") is not None and options.get("at") is not None:
        raise InvalidInput("give delay or at, not both")
    changed = dict(spec)
    if "delay" in options or "at" in options:
        changed.update(delay=None, at=None)
    for option, value in options.items():
        key, convert = _FIELDS.get(option) or _FIELDS[checks.one_of("option", option, _FIELDS)]
        changed[key] = None if value is None and option in _OPTIONAL else convert(value)
    if "given" in spec:
        fields = {_FIELDS[option][0] for option in options}
        changed["given"] = sorted({*spec["given"], *fields, *(_TIMES if fields & _TIMES else ())})
    if parameters is not None and (rule := changed.get("unique")):
        # A misspelt name would be null in every job, and make them all duplicates.
        for name in rule.get("args", ()):
            checks.one_of(f"argument of {spec['worker']}", name, parameters)
    return {key: value for key, value in changed.items() if value is not None}


def _meta(value: object) -> str | None:
    if not isinstance(value, Mapping):
        raise InvalidInput(f"meta must be a mapping, not {type(value).__name__}")
    return json_text.encode(dict(value), "meta", MAX_META_BYTES) if value else None


def _uniqueness(value: object) -> dict[str, Any] | None:
    if isinstance(value, bool):
        return Unique().to_json() if value else None
    if not isinstance(value, str | Unique):
        raise InvalidInput(f"unique must be a key, True or a Unique, not {value!r}")
    return (Unique(value) if isinstance(value, str) else value).to_json()


def _follow_up(value: Any) -> Mapping[str, Any]:
    if not hasattr(value, "as_follow_up"):
        raise InvalidInput(f"follow_up must be a worker, not {value!r}")
    return dict(value.as_follow_up())


_FIELDS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "queue": ("queue", lambda value: checks.name("queue", value)),
    "priority": ("priority", lambda value: checks.integer("priority", value, 0, PRIORITIES[-1])),
    "max_attempts": ("max_attempts", lambda value: checks.integer("max_attempts", value, 1)),
    "timeout": ("timeout", lambda value: checks.seconds("timeout", value, zero=False)),
    "delay": ("delay", lambda value: checks.seconds("delay", value)),
    "at": ("at", lambda value: checks.moment("at", value)),
    "unique": ("unique", _uniqueness),
    "tags": ("tags", lambda value: checks.names("tags", value) or None),
    "trace": (
        "continue_trace",
        lambda v: checks.one_of("trace", v, ("link", "continue")) != "link",
    ),
    "meta": ("meta", _meta),
    "follow_up": ("follow_up", _follow_up),
    "partition": ("partition", lambda value: checks.name("partition", value)),
    "weight": ("weight", lambda value: checks.integer("weight", value, 0)),
    "sequence": ("sequence", lambda value: checks.name("sequence", value)),
    "sequence_failure": (
        "halts",
        lambda v: checks.one_of("sequence_failure", v, ("continue", "halt")) == "halt",
    ),
}
_TIMES = {"delay", "at"}
_OPTIONAL = {"timeout", "delay", "at", "unique", "follow_up", "partition", "sequence"}
