"""What a workload asks of a system. An adapter's module has a class for each role that it plays."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import Protocol


class System(Protocol):
    async def prepare(self) -> None:
        """Install the schema and connect, but run nothing."""

    async def work(self) -> None:
        """Start the workers, which run until the process ends."""

    async def is_pending(self) -> bool: ...

    async def count_done(self) -> int:
        """How many jobs or steps the database holds as done."""


class Jobs(System, Protocol):
    """A job marks the tally. If its one argument, `hops`, is above 0, it enqueues a successor."""

    async def enqueue(self, hops: int) -> None: ...

    async def insert(self, count: int) -> None:
        """Build and commit one batch of jobs with no hops."""


class Agents(System, Protocol):
    """A conversation alternates turns and tool calls, and ends with a turn.

    Each step gets its text from `script.step`, and is durable before the next one starts.
    """

    async def start(self, conversation: str) -> None: ...


class Streams(Protocol):
    """The node of a streaming trial. A run is one streamed call to the model's server."""

    async def prepare(self) -> None: ...

    async def work(self) -> None: ...


class Follower(Protocol):
    """A client of that node, in the readers' process. Only stepwell's also has idle readers."""

    async def prepare(self, contexts: AsyncExitStack) -> None: ...

    def follow(self, question: str) -> AsyncIterator[str]:
        """Start a run, and yield its text as it comes, until the run has ended."""
