"""A tool as a model sees it: a name, a description and a JSON schema."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import docstring_parser

from stepwell.errors import ConfigError
from stepwell.queue.jobs.arguments import Arguments

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as a model sees it: a name, a description and the JSON schema of its arguments."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})
    strict: bool | None = None
    """Asks the provider to enforce the schema, which must then meet its strict rules."""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and _NAME.fullmatch(self.name)):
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
    schema = Arguments(function, skip=skip).json_schema()
    docstring = docstring_parser.parse(inspect.getdoc(function) or "")
    explained = {parameter.arg_name: parameter.description for parameter in docstring.params}
    properties = {
        name: _property(part, explained.get(name))
        for name, part in schema.get("properties", {}).items()
    }
    return ToolSpec(
        name or getattr(function, "__name__", type(function).__name__),
        (docstring.description or "").strip(),
        {"type": "object", "properties": {}, **schema} | {"properties": properties},
    )


def as_tool_spec(tool: ToolLike) -> ToolSpec:
    if isinstance(tool, ToolSpec):
        return tool
    if isinstance(tool, Mapping):
        return _from_mapping(tool.get("function", tool))
    if callable(tool):
        return describe(tool)
    raise ConfigError(f"a tool is a ToolSpec, a dict or a function, not {type(tool).__name__}")


def _property(schema: dict[str, Any], description: str | None) -> dict[str, Any]:
    # pydantic's title only repeats the parameter's name, at a cost in tokens on every turn.
    kept = {key: value for key, value in schema.items() if key != "title"}
    if description:
        kept.setdefault("description", description)
    return kept


def _from_mapping(tool: Mapping[str, Any]) -> ToolSpec:
    if "name" not in tool:
        raise ConfigError(f'a tool given as a dict needs a "name"; this one has {list(tool)}')
    schema = tool.get("parameters") or tool.get("input_schema")
    return ToolSpec(
        tool["name"],
        tool.get("description") or "",
        schema or {"type": "object", "properties": {}},
        tool.get("strict"),
    )
