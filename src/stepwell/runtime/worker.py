"""A registered function, and the jobs that can be made for it."""

import functools
import inspect
import random
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Concatenate, Generic, Literal, ParamSpec, TypeVar

from stepwell.errors import ConfigError, InvalidInput
from stepwell.queue import checks
from stepwell.queue.jobs.arguments import Arguments
from stepwell.queue.jobs.definition import Definition, digest
from stepwell.queue.jobs.new_job import DEFAULT_QUEUE, JobRef, NewJob, Options, apply_options
from stepwell.queue.jobs.shapes import shape_of
from stepwell.queue.lifecycle.claim import Claim
from stepwell.runtime.client.enqueuer import Enqueuer
from stepwell.runtime.concurrency.user_function import UserFunction
from stepwell.runtime.job import Job
from stepwell.telemetry.jobs import Placement
from stepwell.telemetry.waits import DatabaseClock

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

Backoff = Callable[[int, BaseException], checks.Duration]
"""A function that takes a failed attempt's number and error, and returns the delay to a retry."""

TraceParent = Callable[[Claim, Mapping[str, Any]], Awaitable[str | None]]
"""A function that picks the parent of a job's spans, from its claim and its arguments."""

PlaceSpan = Callable[[Placement, Claim, Mapping[str, Any], DatabaseClock], Awaitable[Placement]]
"""A function that amends the placement of an attempt's span, given the job's arguments."""

LONGEST_BACKOFF = 3600


def default_backoff(attempt: int, error: BaseException) -> float:
    """Return a delay that doubles from 2 s up to an hour, shortened at random by up to half."""
    return min(2.0 ** min(attempt, 32), LONGEST_BACKOFF) * random.uniform(0.5, 1)


class WorkerOptions(Options, total=False):
    """The options of a worker: every job option, as a default for its jobs, and those below.

    Attributes:
        name: The name by which jobs refer to the worker; the function's name by default. A name
            that ends in `*` also matches every name with that prefix that no other worker has.
        aliases: The worker's former names. It also runs the jobs that have those names.
        backoff: Chooses the delay before each retry, in place of `default_backoff`.
        encrypted: Whether to encrypt the arguments, results, checkpoints and errors of its jobs.
        isolate: With `"process"`, each attempt runs in a child process. A timeout or a cancel kills
            that process, and its crash fails only that attempt.
        partition_by: The parameter whose value becomes each job's `partition`, unless it is None.
    """

    name: str
    aliases: Collection[str]
    backoff: Backoff
    encrypted: bool
    isolate: Literal["process"]
    partition_by: str


def require_first_parameter(function: Callable[..., Any], kind: str, example: str) -> None:
    if not callable(function):
        raise ConfigError(f"a {kind} must be a function; options go by name, not {function!r}")
    name = getattr(function, "__name__", repr(function))
    first = next(iter(inspect.signature(function).parameters.values()), None)
    plain = (int, str, float, bool, dict, list)
    if first is None or first.annotation in (*plain, *(each.__name__ for each in plain)):
        raise ConfigError(f'{name}: a {kind}\'s first parameter must be "{example}"')
    require_return(function, name, kind)


def require_return(function: Callable[..., Any], name: str, kind: str) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError(f"{name}: a {kind} must return, not yield")


class Worker(Generic[P, R]):
    """A function that is registered with `@app.worker`. Calling the worker calls the function."""

    job_type: ClassVar[type[Job]] = Job

    def __init__(
        self,
        function: Callable[Concatenate[Job, P], R],
        enqueuer: Enqueuer,
        options: WorkerOptions,
    ) -> None:
        require_first_parameter(function, "worker", "job: Job")
        functools.update_wrapper(self, function, updated=())
        for option in options:
            checks.one_of("option", option, WorkerOptions.__annotations__)
        given: dict[str, Any] = dict(options)
        self.function = function
        if (name := given.pop("name", None) or getattr(function, "__name__", None)) is None:
            raise ConfigError(f"a {type(function).__name__} has no name of its own: give it name=")
        self.name = checks.name("a worker's name", name)
        self.backoff: Backoff = given.pop("backoff", default_backoff)
        if not callable(self.backoff):
            raise ConfigError(f"{self.name}: backoff must be a function of the attempt and error")
        self.encrypted = bool(given.pop("encrypted", False))
        self.isolated = "isolate" in given
        if self.isolated:
            checks.one_of("isolate", given.pop("isolate"), ["process"])
        self.arguments = self._read_signature()
        self.body = UserFunction(function)
        self.aliases = checks.names("aliases", given.pop("aliases", ()))
        self.trace_parent: TraceParent | None = None
        self.place_span: PlaceSpan | None = None
        self.extra_attempts: Callable[[BaseException], int] = lambda error: 0
        """How many attempts past `max_attempts` a job gets while it fails with such an error."""
        self.check_scheduled: Callable[[NewJob], None] = lambda job: None
        """Raises for a job that could run only as another's child, and so never from a schedule."""
        self._parameters = None if self.arguments.takes_any else self.arguments.names
        self._partition_by: str | None = given.pop("partition_by", None)
        self._check_partition_by()
        self._defaults = apply_options({"worker": self.name}, given, self._parameters)
        self.definition = self._define()
        self._enqueuer = enqueuer
        self.queue: str = self._defaults.get("queue", DEFAULT_QUEUE)
        self.timeout: float | None = self._defaults.get("timeout")

    def new(self, /, *args: P.args, **kwargs: P.kwargs) -> NewJob:
        """Check the arguments and return a job for this worker, without enqueueing it."""
        return self.new_encoded(*self.arguments.write(args, kwargs))

    def new_encoded(
        self, args: str, key_args: str | None = None, name: str | None = None
    ) -> NewJob:
        """Return a job whose arguments are already encoded as JSON. They are not checked.

        `key_args` replaces `args` in the job's unique key and partition, as `Arguments.write`
        gives it. `name` is for a job that the worker runs because its own name ends in `*`.
        """
        spec = {**self._defaults, "args": args}
        if key_args is not None:
            spec["key_args"] = key_args
        if name is not None:
            spec["worker"] = name
        if self.encrypted:
            spec["keyring"] = self._enqueuer.keyring
        if self._partition_by is not None:
            self.definition.set_partition(spec)
        if "unique" in spec:
            self.definition.set_key(spec)
        return NewJob(spec, self._parameters, self.definition)

    async def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> JobRef:
        """Enqueue a job and commit it."""
        self._refuse_conn(kwargs, "await app.enqueue")
        return (await self._enqueuer.enqueue([self.new(*args, **kwargs)], None))[0]

    def enqueue_sync(self, /, *args: P.args, **kwargs: P.kwargs) -> JobRef:
        """The blocking form of `enqueue`."""
        self._refuse_conn(kwargs, "app.enqueue_sync")
        return self._enqueuer.enqueue_sync([self.new(*args, **kwargs)], None)[0]

    def as_follow_up(self) -> Mapping[str, Any]:
        """Return the job defaults to use when this worker is given as a `follow_up` option.

        Raises `ConfigError` if the worker has no `ended` parameter.
        """
        if "ended" not in self.arguments.names:
            raise ConfigError(f'{self.name}: a follow-up needs the parameter "ended: Ended"')
        return self._defaults

    def published(self) -> Mapping[str, Any]:
        """Return the definition that a node stores for programs that lack this worker."""
        # A shape holds the defaults of fields, which are parts of the arguments.
        shape = None if self.encrypted else shape_of(self.arguments)
        return replace(self.definition, shape=shape).to_json()

    def __call__(self, job: Job, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(job, *args, **kwargs)

    def __repr__(self) -> str:
        return f"<Worker {self.name}>"

    def _read_signature(self) -> Arguments:
        return Arguments(self.function, skip=1)

    def _define(self) -> Definition:
        names = list(dict.fromkeys([self.name, *self.aliases]))
        defaults = self.arguments.plain_defaults
        partition = defaults.get(self._partition_by or "")
        return Definition(
            options={key: value for key, value in self._defaults.items() if key != "worker"},
            names=names if len(names) > 1 else (),
            encrypted=self.encrypted,
            partition_by=self._partition_by,
            partition_default=None if partition is None else str(partition),
            defaults={name: hashed for name, each in defaults.items() if (hashed := digest(each))},
        )

    def _check_partition_by(self) -> None:
        if self._partition_by is None:
            return
        if self.encrypted:
            raise ConfigError(
                f"{self.name}: partition_by would store an encrypted argument in plain text: "
                "give each job a partition= that is no secret"
            )
        if self._parameters is not None:
            checks.one_of(f"argument of {self.name}", self._partition_by, self._parameters)

    def _refuse_conn(self, kwargs: Mapping[str, Any], call: str) -> None:
        if "conn" in kwargs:
            raise InvalidInput(
                f"{self.name}.enqueue commits by itself; to enqueue in your transaction, "
                f"use {call}({self.name}.new(...), conn=conn)"
            )
