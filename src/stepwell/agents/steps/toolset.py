"""Tools that are known only once their source is asked, such as an MCP server's."""

import importlib
import inspect
import re
from typing import Any, Protocol, cast

from typing_extensions import TypeVar

from stepwell.agents.definition.listing import ListingContext, ToolListing
from stepwell.agents.steps.context import Context
from stepwell.errors import ConfigError

C = TypeVar("C", default=Any, contravariant=True)

# With no two underscores in a row, no toolset's `NAME__` begins with another's.
NAME = re.compile(r"(?=.{1,24}$)[A-Za-z0-9]+([_-][A-Za-z0-9]+)*")
NAME_RULE = "up to 24 ASCII letters and digits, with single underscores or hyphens between them"

_REQUIRED = {"listing": ("ctx",), "call": ("ctx", "tool", "arguments")}
_OPTIONAL = {"coerce": ("ctx", "tool", "arguments"), "close": ()}
_ADAPTERS = {"pydantic_ai": ("stepwell.pydantic_ai", "PydanticToolset")}
"""By a framework's package, the class that makes its toolsets ours.

It is imported only when such a toolset is given, which shows that the framework is installed.
"""


class Toolset(Protocol[C]):
    """A source of tools for `Agent.tools_from`. Each call of one of them is a job.

    It may also have these:

    - `async def coerce(ctx, tool, arguments)`, if it accepts more than its schemas say. They are
      then not enforced, and an approval rule gets the arguments as this method returns them.
    - `async def close()`, which is called as a node stops. It may be used again afterwards.
    - `asks_for_approval = True`, if it raises `NeedsApproval`. `approver=` then needs no rule.
    """

    @property
    def name(self) -> str:
        """What tells it from the agent's other toolsets, on each node and after a deploy."""

    async def listing(self, ctx: ListingContext[C], /) -> ToolListing:
        """List the tools for a run that begins now. The run keeps that list."""

    async def call(self, ctx: Context[C], tool: str, arguments: dict[str, Any], /) -> object:
        """Make one attempt at a call. It may return and raise whatever a tool may."""


class ForeignToolset(Protocol):
    """A toolset of Pydantic AI, described so that a type checker does not need that package."""

    async def get_tools(self, ctx: Any, /) -> Any:
        """List the tools."""

    async def call_tool(self, name: str, tool_args: Any, ctx: Any, tool: Any, /) -> Any:
        """Call one of them."""


def as_toolset(given: object) -> Toolset:
    """Adapt another framework's toolset, and refuse what is no toolset."""
    if isinstance(given, type):
        raise ConfigError(f"tools_from takes a toolset, not the class {given.__name__}: call it")
    for base in type(given).__mro__:
        if adapter := _ADAPTERS.get(base.__module__.partition(".")[0]):
            given = getattr(importlib.import_module(adapter[0]), adapter[1])(given)
            break
    kind = type(given).__name__
    for method, parameters in (_REQUIRED | _OPTIONAL).items():
        is_wanted = method in _REQUIRED or hasattr(given, method)
        if is_wanted and not _is_async_taking(getattr(given, method, None), parameters):
            raise ConfigError(
                f"tools_from takes a Toolset, such as an MCPServer, and {kind} has no "
                f"async def {method}({', '.join(('self', *parameters))})"
            )
    name = getattr(given, "name", None)
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        raise ConfigError(f"{kind}.name must be {NAME_RULE}, not {name!r}")
    return cast(Toolset, given)


def _is_async_taking(method: Any, parameters: tuple[str, ...]) -> bool:
    try:
        inspect.signature(method).bind(*parameters)
    except (TypeError, ValueError):
        return False
    return any(map(inspect.iscoroutinefunction, (method, inspect.unwrap(method))))
