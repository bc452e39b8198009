"""Looking inside toolsets that wrap or combine others."""

from collections.abc import Iterator
from typing import Any

from pydantic_ai.toolsets import AbstractToolset, CombinedToolset, WrapperToolset


def toolsets_in(toolset: AbstractToolset[Any]) -> Iterator[AbstractToolset[Any]]:
    """The toolset and all those inside it. Pydantic AI's own `apply` leaves out the wrappers."""
    yield toolset
    if isinstance(toolset, WrapperToolset):
        yield from toolsets_in(toolset.wrapped)
    elif isinstance(toolset, CombinedToolset):
        for each in toolset.toolsets:
            yield from toolsets_in(each)
