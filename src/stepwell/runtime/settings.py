"""An app's settings, which are validated once."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from stepwell.errors import ConfigError
from stepwell.queue import checks
from stepwell.queue.db.url import conninfo_of
from stepwell.queue.limits.queue_limits import Limits
from stepwell.queue.storage.prune import Retention

DEFAULT_LIMIT = 10
LISTEN_VARIABLE = "STEPWELL_LISTEN_URL"


@dataclass(frozen=True)
class Queue(Limits):
    """A queue's settings. `limit` is per node, and the keywords of `Limits` cover all nodes.

    Attributes:
        limit: How many of the queue's jobs each node runs at once.
    """

    limit: int = DEFAULT_LIMIT

    def __post_init__(self) -> None:
        checks.integer("a queue's limit", self.limit, 1)
        super().__post_init__()


@dataclass(frozen=True)
class NodeSettings:
    """The settings of a node. The docstring of `App` describes each field."""

    lease: float
    poll: float
    grace: float
    stall_limit: float
    notify: bool
    transaction_pool: int
    retention: Retention | None
    listen_url: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.lease < 0.5:
            raise ConfigError(f"lease must be at least 0.5 seconds, not {self.lease:g}")
        if self.poll > 10:
            raise ConfigError(f"poll must be at most 10 seconds, not {self.poll:g}")
        if not isinstance(self.retention, Retention | None):
            raise ConfigError(f"retention must be a Retention, not {self.retention!r}")
        if not isinstance(self.listen_url, str | None):
            raise ConfigError(f"listen_url must be a string, not {type(self.listen_url).__name__}")

    def listen_conninfo(self) -> str | None:
        """Return the listener's connection string, or None if no listen URL is set.

        It is read when a node starts, so that an app can be defined before its environment is
        loaded.
        """
        url = self.listen_url or os.environ.get(LISTEN_VARIABLE)
        return conninfo_of(url, "listen") if url else None

    @property
    def beat(self) -> float:
        """The time between heartbeats."""
        return self.lease / 5

    @property
    def tick(self) -> float:
        """The time between elections, and between the rescuer's passes."""
        return min(self.beat, 1)

    @property
    def deadline(self) -> float:
        """How long a node waits for an answer before it tries another connection."""
        return min(max(self.lease, 5), 30)


def queues_from(given: Mapping[str, int | Queue]) -> dict[str, Queue]:
    if not isinstance(given, Mapping):
        raise ConfigError(f'queues must map names to limits, as in {{"mail": 20}}, not {given!r}')
    return {
        checks.name("a queue's name", name): queue if isinstance(queue, Queue) else Queue(queue)
        for name, queue in given.items()
    }
