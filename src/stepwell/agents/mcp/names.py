"""Maps MCP tool names, which may have dots and 128 characters, to names that providers accept."""

import re

from stepwell.agents import ids
from stepwell.errors import ConfigError

_SERVER = re.compile(r"(?=.{1,24}$)[A-Za-z0-9]+([_-][A-Za-z0-9]+)*")
_REFUSED = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST = 64
_DIGEST_LENGTH = 8


def prefix_of(server: str) -> str:
    """Returns the prefix for a server's tools.

    No prefix starts with another, since a server's name cannot hold two underscores in a row.
    """
    if not (isinstance(server, str) and _SERVER.fullmatch(server)):
        raise ConfigError(
            f"an MCP server's name is up to 24 ASCII letters and digits, with single underscores "
            f"or hyphens between them, not {server!r}"
        )
    return f"{server}__"


def for_model(prefix: str, tool: str) -> str:
    """Returns the tool's name for the model. A digest keeps altered names from colliding."""
    name = prefix + tool
    if len(name) <= _LONGEST and not _REFUSED.search(name):
        return name
    kept = _REFUSED.sub("_", name)[: _LONGEST - _DIGEST_LENGTH - 1]
    return f"{kept}_{ids.digest(tool)[:_DIGEST_LENGTH]}"
