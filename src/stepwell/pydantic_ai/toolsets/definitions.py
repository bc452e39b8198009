"""A toolset's name and its tools' specs, and the kinds of tools that cannot be offered."""

import hashlib
import json
import re

from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import (
    AbstractToolset,
    DeferredLoadingToolset,
    ExternalToolset,
    FunctionToolset,
    PrefixedToolset,
    WrapperToolset,
)

from stepwell.agents import ToolSpec
from stepwell.errors import ConfigError
from stepwell.pydantic_ai.toolsets.nesting import toolsets_in

_LONGEST_NAME = 24
_DIGEST_LENGTH = 8
_EXTERNAL = "each call is a job, and nothing outside can answer it"
_DEFERRED = "a run's tools are fixed at its first turn"


def name_of(toolset: AbstractToolset[object]) -> str:
    """The name must outlast a deploy, so it depends on no tool and on no position."""
    given = toolset.id or (toolset.prefix if isinstance(toolset, PrefixedToolset) else None)
    if not given:
        return name_of(toolset.wrapped) if isinstance(toolset, WrapperToolset) else "pydantic"
    words = re.findall(r"[A-Za-z0-9]+(?:[_-][A-Za-z0-9]+)*", given)
    if words == [given] and len(given) <= _LONGEST_NAME:
        return given
    kept = "-".join(words)[: _LONGEST_NAME - _DIGEST_LENGTH - 1].rstrip("_-")
    return f"{kept}-{hashlib.sha256(given.encode()).hexdigest()[:_DIGEST_LENGTH]}".lstrip("-")


def refuse_unsupported(toolset: AbstractToolset[object]) -> None:
    """Refuse what shows without a listing. `spec_of` refuses the rest."""
    for each in toolsets_in(toolset):
        if isinstance(each, ExternalToolset):
            raise _unsupported("ExternalToolset", _EXTERNAL)
        if isinstance(each, DeferredLoadingToolset):
            raise _unsupported("DeferredLoadingToolset", _DEFERRED)
        if isinstance(each, FunctionToolset):
            for name, tool in each.tools.items():
                if tool.defer_loading:
                    raise _unsupported(f"defer_loading, as on {name}", _DEFERRED)


def spec_of(tool: ToolDefinition) -> ToolSpec:
    if tool.kind not in ("function", "unapproved"):
        raise _unsupported(f"{tool.kind} tools, such as {tool.name}", _EXTERNAL)
    if tool.defer_loading:
        raise _unsupported(f"defer_loading, as on {tool.name}", _DEFERRED)
    description = tool.description or ""
    if tool.include_return_schema and tool.return_schema:
        description += f"\n\nIts result has this JSON schema: {json.dumps(tool.return_schema)}"
    return ToolSpec(tool.name, description.strip(), tool.parameters_json_schema, tool.strict)


def _unsupported(what: str, why: str) -> ConfigError:
    return ConfigError(f"tools_from does not support {what}: {why}")
