"""A tool as a model sees it: a name, a description and a JSON schema."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from stepwell.agents.models.descriptions.functions import name_of, read_function
from stepwell.errors import ConfigError

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as a model sees it: a name, a description and the JSON schema of its arguments."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})
    strict: bool | None = None
    """Asks the provider to enforce the schema, which must then meet its strict rules."""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and TOOL_NAME.fullmatch(self.name)):
            raise ConfigError(
                f"providers refuse the tool name {self.name!r}: "
                "use 1 to 64 ASCII letters, digits, underscores or hyphens"
            )


ToolLike = ToolSpec | Mapping[str, Any] | Callable[..., Any]
"""A tool for a Request: a ToolSpec, a dict in a provider's format, or a function to describe."""


def describe(function: Callable[..., Any], skip: int = 0, name: str | None = None) -> ToolSpec:
    """Builds a spec from a function's signature and docstring.

    It omits the first `skip` parameters.
    """
    return ToolSpec(name or name_of(function), *read_function(function, skip))


def as_tool_spec(tool: ToolLike) -> ToolSpec:
    if isinstance(tool, ToolSpec):
        return tool
    if isinstance(tool, Mapping):
        return _from_mapping(tool.get("function", tool))
    if callable(tool):
        return describe(tool)
    raise ConfigError(f"a tool is a ToolSpec, a dict or a function, not {type(tool).__name__}")


def _from_mapping(tool: Mapping[str, Any]) -> ToolSpec:
    if "name" not in tool:
        raise ConfigError(f'a tool given as a dict needs a "name"; this one has {list(tool)}')
    schema = tool.get("parameters") or tool.get("input_schema") or tool.get("inputSchema")
    return ToolSpec(
        tool["name"],
        tool.get("description") or "",
        schema or {"type": "object", "properties": {}},
        tool.get("strict"),
    )
