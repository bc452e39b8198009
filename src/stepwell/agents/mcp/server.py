"""An MCP server as a set of tools, each call of which is a job."""

import asyncio
import importlib.util
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt

from stepwell.agents.errors import ToolError, ToolsetError
from stepwell.agents.mcp import names
from stepwell.agents.models import ToolSpec
from stepwell.agents.models.http.endpoint import ProviderEndpoint
from stepwell.agents.steps.context import Context
from stepwell.errors import ConfigError
from stepwell.queue import checks

if TYPE_CHECKING:
    from mcp.types import Tool

    from stepwell.agents.mcp.link import Connect, Link
from stepwell.telemetry.loggers import get_logger

logger = get_logger(__name__)

_SENT = "sent"
_UNCERTAIN = (
    "the call was sent, but its result was lost, so it may or may not have taken effect. "
    "Find out which before you call again"
)


class MCPServer:
    """A server that each node starts with `command`, or reaches at `url`, when it first needs it.

    Args:
        name: The model sees each tool as `NAME__TOOL`.
        command: The program and its arguments, for a server on standard input and output.
        env: Environment variables for that program, which inherits only a few, such as PATH and
            HOME.
        url: The endpoint of a Streamable HTTP server.
        only: The tools to offer, as the server names them; all of them by default.
        repeatable: Tools that may be called again when a result is lost, beside those that the
            server marks as read-only or idempotent.
    """

    def __init__(
        self,
        name: str,
        *,
        command: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        only: Collection[str] | None = None,
        repeatable: Collection[str] = (),
    ) -> None:
        self.prefix = names.prefix_of(name)
        self.name = name
        if importlib.util.find_spec("mcp") is None:
            raise ConfigError("MCPServer needs the mcp package: install stepwell with [mcp]")
        from stepwell.agents.mcp import link

        self._endpoint: ProviderEndpoint | None = None
        self._connect: Connect
        if url is not None and (command, env, cwd) == (None, None, None):
            # Servers treat a trailing slash as significant.
            slash = "/" if url.partition("?")[0].endswith("/") else ""
            self._endpoint = ProviderEndpoint(url, slash, headers or {})
            self._connect = partial(link.over_http, self._endpoint)
        elif command and not isinstance(command, str) and (url, headers) == (None, None):
            self._connect = partial(link.over_stdio, list(map(str, command)), env or {}, cwd)
        else:
            raise ConfigError(
                f'MCP server "{name}": give either command=["program", "argument"], with env= '
                "and cwd=, or url=, with headers="
            )
        self._only = None if only is None else checks.names("only", only, most=10_000)
        self._repeatable = checks.names("repeatable", repeatable, most=10_000)
        self._reported_missing: set[str] = set()
        self._links: dict[asyncio.AbstractEventLoop, Link] = {}

    async def specs(self) -> list[ToolSpec]:
        """Asks the server for its tools, and returns their specs as the model sees them."""
        _, tools = await self._listed()
        missing = {*(self._only or ())} - {tool.name for tool in tools.values()}
        if missing - self._reported_missing:
            self._reported_missing |= missing
            logger.warning(
                'MCP server "%s" has no tool %s', self.name, " or ".join(sorted(missing))
            )
        return [
            ToolSpec(name, tool.description or "", {"properties": {}, **tool.input_schema})
            for name, tool in sorted(tools.items())
        ]

    async def call(self, ctx: Context[Any], tool: str, arguments: dict[str, Any]) -> str:
        """Calls `tool`, named as the model sees it, and returns the result as text.

        Raises ToolError if the tool fails, or if the result of a call that may not be repeated is
        lost. An agent calls this method from the tool call's job.
        """
        from stepwell.agents.mcp.link import is_refusal
        from stepwell.agents.mcp.results import as_text

        if ctx.job.checkpoint == _SENT:
            raise ToolError(_UNCERTAIN)
        link, found = await self._find(tool)
        if once := not self._may_repeat(found):
            await ctx.job.save_checkpoint(_SENT)
        meta = {"stepwell/idempotencyKey": ctx.idempotency_key}
        try:
            result = await link.call(found.name, arguments, meta)
        except Exception as error:
            if is_refusal(error):
                raise ToolError(self._describe(error)) from None
            if once:
                raise ToolError(f"{_UNCERTAIN} ({self._describe(error)})") from None
            raise self._failure(error) from None
        if result.is_error:
            raise ToolError(as_text(result))
        return as_text(result)

    async def close(self) -> None:
        """Closes this event loop's connection, and stops the server's process if there is one."""
        if (link := self._links.pop(asyncio.get_running_loop(), None)) is not None:
            link.holder.cancel()
            await asyncio.wait([link.holder])

    def __repr__(self) -> str:
        return f"<MCPServer {self.name}>"

    async def _find(self, name: str) -> tuple["Link", "Tool"]:
        """Finds the tool. For a call that may not be repeated, first checks the connection."""
        if link := self._links.get(asyncio.get_running_loop()):
            known = self._offered(link.listed).get(name)
            if known and self._may_repeat(known):
                return link, known
        link, tools = await self._listed()
        if name not in tools:
            raise ToolError(f"the server no longer has the tool {name}")
        return link, tools[name]

    async def _listed(self) -> tuple["Link", dict[str, "Tool"]]:
        """Lists the tools, with one retry in case the connection died while it was idle."""
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(ToolsetError), stop=stop_after_attempt(2), reraise=True
        )
        link, tools = await retrying.wraps(self._list)()
        return link, self._offered(tools)

    def _offered(self, tools: list["Tool"]) -> dict[str, "Tool"]:
        offered = [tool for tool in tools if self._only is None or tool.name in self._only]
        return {names.for_model(self.prefix, tool.name): tool for tool in offered}

    async def _list(self) -> tuple["Link", list["Tool"]]:
        from stepwell.agents.mcp.link import Link

        loop = asyncio.get_running_loop()
        link = self._links.get(loop) or self._links.setdefault(loop, Link(self._connect))
        try:
            return link, await link.tools()
        except Exception as error:
            # The server may only be busy with an open call, and closing would lose its result.
            if self._links.get(loop) is link and not link.open_calls:
                await self.close()
            raise self._failure(error) from None

    def _may_repeat(self, tool: "Tool") -> bool:
        hints = tool.annotations
        harmless = hints is not None and bool(hints.read_only_hint or hints.idempotent_hint)
        return harmless or tool.name in self._repeatable

    def _failure(self, error: BaseException) -> ToolsetError:
        return ToolsetError(f'MCP server "{self.name}" does not answer: {self._describe(error)}')

    def _describe(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        text = str(error) or type(error).__name__
        return text if self._endpoint is None else self._endpoint.redact(text)
