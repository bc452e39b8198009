"""What a node and a runner say to each other. Each message is a length and then a pickle."""

import pickle
import struct
from dataclasses import dataclass, field
from typing import Any, Literal

from stepwell.queue.db.statement import Statement
from stepwell.queue.lifecycle.claim import Claim
from stepwell.queue.lifecycle.finish import Finished, Outcome
from stepwell.runtime.isolation.portable import Portable
from stepwell.runtime.isolation.program import Program

LENGTH = struct.Struct("!Q")

PoolName = Literal["for_tasks", "for_threads"]


def encode(message: object) -> bytes:
    body = pickle.dumps(message)
    return LENGTH.pack(len(body)) + body


# From the node.


@dataclass(frozen=True, repr=False)
class Setup:
    """The program to import, and the settings that the node may have changed since its import."""

    program: Program
    node_name: str
    url: str
    listen_url: str | None
    schema: str
    secrets: dict[str, Any]
    log_levels: dict[str, int]
    observed: bool
    overrides: dict[str, bytes | str]


@dataclass(frozen=True, repr=False)
class Run:
    """One attempt, with its arguments and its checkpoint fetched and decrypted."""

    claim: Claim
    checkpoint: str | None
    encrypted: bool
    trace: str | None
    shows_content: bool
    """Whether the node records content on its spans."""
    wants_result: bool
    log_levels: dict[str, int]


@dataclass(frozen=True)
class Reply:
    number: int
    value: Any = field(repr=False)
    error: Portable | None = None


@dataclass(frozen=True)
class Settled:
    finished: Finished


# From the runner.


@dataclass(frozen=True)
class Ready:
    pid: int
    refusal: str | None


@dataclass(frozen=True)
class Log:
    fields: dict[str, Any]
    error: Portable | None


@dataclass(frozen=True)
class Execute:
    """Run a statement on the node's pool for workers' calls. The reply holds its rows."""

    number: int
    statement: Statement[Any]
    deadline: float | None


@dataclass(frozen=True)
class Reserve:
    """Take a place in a pool for transactions. The reply holds the node's connection string."""

    number: int
    pool: PoolName


@dataclass(frozen=True)
class Connected:
    backend: int


@dataclass(frozen=True)
class Enqueued:
    """Jobs were enqueued, which the node may not hear of in another way before its next poll."""


@dataclass(frozen=True)
class Committing:
    """The worker has returned, and its transaction is ending."""


@dataclass(frozen=True)
class Concluded:
    outcome: Outcome
    finished: Finished | None
    """Set if the job's own transaction has committed the outcome."""
    awaits_commit: bool
    """Whether the runner waits for `Settled`, to call the job's `on_commit`."""
    value: Portable | None
    error: Portable | None
    notes: dict[str, Any] = field(repr=False)
    """What the worker noted for the node's spans."""


@dataclass(frozen=True)
class Idle:
    """The runner can take another attempt."""
