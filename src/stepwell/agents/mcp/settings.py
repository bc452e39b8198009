"""Checks where an MCP server is, and says how to reach it and what to hide."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from mcp import StdioServerParameters

from stepwell.agents.mcp.http import over_http
from stepwell.agents.mcp.links import Links
from stepwell.agents.models.http.endpoint import ProviderEndpoint
from stepwell.errors import ConfigError

# Shorter values are switches and numbers, and hiding them would garble messages.
_SHORTEST_SECRET = 8
_SCHEMES = ("bearer", "basic", "token")


def to_url(url: str, headers: Mapping[str, str]) -> Links:
    _require("url", url)
    for name, value in headers.items():
        # As when the token comes from a variable that is not set.
        is_bare = str(value).strip().lower() in _SCHEMES and name.lower() == "authorization"
        _require(f'the value of the header "{name}"', "" if is_bare else value)
    # Servers treat a trailing slash as significant.
    slash = "/" if url.partition("?")[0].endswith("/") else ""
    endpoint = ProviderEndpoint(url, slash, headers)
    return Links(partial(over_http, endpoint), endpoint.redact)


def to_program(command: Sequence[str], env: Mapping[str, str], cwd: str | Path | None) -> Links:
    _require("command", command[0] if command else "")
    if cwd is not None:
        _require("cwd", cwd)
    for name, value in env.items():
        if not isinstance(value, str):
            raise ConfigError(f'the value of "{name}" in env must be text')
    program, *arguments = map(str, command)
    parameters = StdioServerParameters(command=program, args=arguments, env=dict(env), cwd=cwd)
    return Links(lambda: parameters, _hiding(list(env.values())))


def _require(what: str, value: object) -> None:
    if value is None or not str(value).strip():
        raise ConfigError(f"{what} is empty")


def _hiding(values: list[str]) -> Callable[[str], str]:
    secrets = sorted((v for v in values if len(v) >= _SHORTEST_SECRET), key=len, reverse=True)

    def redact(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, "[hidden]")
        return text

    return redact
