"""Checks where an MCP server is, and says how to reach it and what to hide.

A failed request's error loses every value that may be a key. A result loses only the values that
look like keys, since the model has to work with the rest.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from mcp import StdioServerParameters

from stepwell.agents.mcp import keys
from stepwell.agents.mcp.http import over_http
from stepwell.agents.mcp.links import Links
from stepwell.agents.models.http.endpoint import ProviderEndpoint
from stepwell.agents.models.http.redaction import Secrets
from stepwell.errors import ConfigError

# Shorter values are switches and numbers, and hiding them would garble messages.
_SHORTEST_SECRET = 8


def to_url(url: str, headers: Mapping[str, str], in_results: Secrets) -> Links:
    _require("url", url)
    # Servers treat a trailing slash as significant.
    slash = "/" if url.partition("?")[0].endswith("/") else ""
    endpoint = ProviderEndpoint(url, slash, headers)
    in_results.add([*keys.in_url(url), *keys.in_settings(endpoint.headers.items())])
    return Links(partial(over_http, endpoint), endpoint.redact)


def to_program(
    command: Sequence[str], env: Mapping[str, str], cwd: str | Path | None, in_results: Secrets
) -> Links:
    _require("command", command[0] if command else "")
    if cwd is not None:
        _require("cwd", cwd)
    for name, value in env.items():
        if not isinstance(value, str):
            raise ConfigError(f'the value of "{name}" in env must be text')
    program, *arguments = map(str, command)
    parameters = StdioServerParameters(command=program, args=arguments, env=dict(env), cwd=cwd)
    found = [*keys.in_settings(env.items()), *keys.in_arguments(arguments)]
    in_results.add(found)
    in_errors = Secrets()
    in_errors.add([*found, *(value for value in env.values() if len(value) >= _SHORTEST_SECRET)])
    return Links(lambda: parameters, in_errors.redact)


def _require(what: str, value: object) -> None:
    if value is None or not str(value).strip():
        raise ConfigError(f"{what} is empty")
