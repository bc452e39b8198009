"""Maps MCP tool names, which may have dots and 128 characters, to names that providers accept."""

import re
from collections.abc import Collection

from stepwell.agents import ids
from stepwell.agents.steps.toolset import NAME, NAME_RULE
from stepwell.errors import ConfigError

_REFUSED = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST = 64
_DIGEST_LENGTH = 8


def prefix_of(server: str) -> str:
    """Returns the prefix for a server's tools."""
    if not (isinstance(server, str) and NAME.fullmatch(server)):
        raise ConfigError(f"an MCP server's name is {NAME_RULE}, not {server!r}")
    return f"{server}__"


def for_model(prefix: str, tools: Collection[str]) -> dict[str, str]:
    """Maps each name that the model sees to its tool. A digest keeps altered names apart."""
    named = {prefix + tool: tool for tool in tools if _is_accepted(prefix + tool)}
    for tool in sorted({*tools} - {*named.values()}):
        kept = _REFUSED.sub("_", prefix + tool)[: _LONGEST - _DIGEST_LENGTH - 1]
        digest = ids.digest(tool)
        while (name := f"{kept}_{digest[:_DIGEST_LENGTH]}") in named:
            digest = ids.digest(digest)
        named[name] = tool
    return named


def _is_accepted(name: str) -> bool:
    return len(name) <= _LONGEST and not _REFUSED.search(name)
