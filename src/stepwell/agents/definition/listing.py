"""Asking a toolset which tools it offers to a run, and checking its answer."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import cached_property
from typing import Any, Generic, NamedTuple

from typing_extensions import TypeVar

from stepwell.agents.definition.context_function import TIMEOUT, failure_of
from stepwell.agents.errors import OverCap, StepMisuse, ToolsetError
from stepwell.agents.models import Message, ToolSpec
from stepwell.errors import ConfigError

C = TypeVar("C", default=Any, covariant=True)


class ToolListing(NamedTuple):
    """What a toolset offers to one run."""

    specs: Sequence[ToolSpec]
    instructions: str | None = None
    """What the model should know about these tools."""
    sequential: Collection[str] = ()
    """The names of the tools whose calls must not overlap with other calls of their reply."""


class ListingContext(Generic[C]):
    """The run for which a toolset lists its tools. Its members are as in a `Context`."""

    def __init__(
        self,
        read_context: Callable[[], C],
        run_id: str = "",
        conversation_id: str = "",
        owner: str | None = None,
        partition: str | None = None,
        read_messages: Callable[[], list[Message]] = list,
    ) -> None:
        self._read_messages = read_messages
        self._read_context = read_context
        self.run_id = run_id
        self.conversation_id = conversation_id
        self.owner = owner
        self.partition = partition

    @cached_property
    def context(self) -> C:
        """The conversation's context."""
        return self._read_context()

    async def messages(self) -> list[Message]:
        """Return the transcript as the model may see it."""
        return self._read_messages()


async def ask_for_listing(
    toolset: str, listing: Callable[[ListingContext], Awaitable[object]], ctx: ListingContext
) -> ToolListing:
    """What `listing` raises may pass, so it is retried. A wrong definition or value is not."""
    what, limit = f'the listing of the toolset "{toolset}"', asyncio.timeout(TIMEOUT)
    try:
        async with limit:
            return _checked(await listing(ctx))
    except (ToolsetError, OverCap):
        raise
    except ConfigError as error:
        raise StepMisuse(f"{what} is wrong: {error}") from error
    except Exception as error:
        raise failure_of(what, error, limit) from error


def _checked(listed: object) -> ToolListing:
    if not isinstance(listed, ToolListing):
        raise ConfigError(f"it must be a ToolListing, not {type(listed).__name__}")
    specs, instructions, sequential = listed
    if not (isinstance(specs, Sequence) and all(isinstance(each, ToolSpec) for each in specs)):
        raise ConfigError("its specs must be a list of ToolSpec")
    for spec in specs:
        if not (isinstance(spec.description, str) and isinstance(spec.parameters, dict)):
            raise ConfigError(f"{spec.name} needs text as its description, and a dict as schema")
    names = Counter(spec.name for spec in specs)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise ConfigError(f"it has more than one tool named {repeated[0]}")
    if not isinstance(instructions, str | None):
        raise ConfigError(f"its instructions must be text, not {type(instructions).__name__}")
    is_list = isinstance(sequential, Collection) and not isinstance(sequential, str)
    if not (is_list and all(isinstance(each, str) and each in names for each in sequential)):
        raise ConfigError(f"sequential must be a list of its tools' names, not {sequential!r}")
    return listed
