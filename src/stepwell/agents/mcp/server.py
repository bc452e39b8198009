"""An MCP server as a set of tools, each call of which is a job."""

import asyncio
import importlib.util
import math
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

from stepwell.agents.definition.listing import ListingContext, ToolListing
from stepwell.agents.errors import ToolError, ToolsetError
from stepwell.agents.mcp import names
from stepwell.agents.mcp.access import Access
from stepwell.agents.mcp.failure import Failure
from stepwell.agents.mcp.headers import HeadersFunction
from stepwell.agents.mcp.history import CallHistory
from stepwell.agents.mcp.results import read_result
from stepwell.agents.models import ToolSpec
from stepwell.agents.steps.context import Context
from stepwell.agents.steps.results.result import ToolResult
from stepwell.errors import ConfigError
from stepwell.queue import checks
from stepwell.queue.checks import Duration
from stepwell.telemetry.loggers import get_logger

if TYPE_CHECKING:
    from mcp.types import Tool

    from stepwell.agents.mcp.link import Link
    from stepwell.agents.mcp.links import Links
    from stepwell.agents.mcp.pool import Pool

logger = get_logger(__name__)

C = TypeVar("C", default=Any, contravariant=True)

_UNCERTAIN = (
    "the call was sent, but its result was lost, so it may or may not have taken effect. "
    "Find out which before you call again"
)
_MAX_CONNECTIONS = 100
_IDLE_TIMEOUT = 60
_BUSY_PAUSE = 5.0
_ATTEMPTS_FOR_HEADERS = 3
_SHARE_FOR_CONNECTING = 0.8
"""Of an attempt's time. Were the job to time out, nobody would know that nothing was sent."""


class MCPServer(Generic[C]):
    """A server that each node starts with `command`, or reaches at `url`, when it first needs it.

    Args:
        name: The model sees each tool as `NAME__TOOL`.
        command: The program and its arguments, for a server on standard input and output.
        env: Environment variables for that program, which inherits only a few, such as PATH and
            HOME.
        url: The endpoint of a Streamable HTTP server.
        headers: The headers of its requests, or a function of the conversation's context, plain
            or async, that returns them. Each set of headers has a connection of its own.
        max_connections: With such a function, the most connections that a node keeps open to this
            server; 100 by default.
        idle_timeout: With such a function, how long an unused connection stays open; 60 seconds
            by default.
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
        headers: Mapping[str, str]
        | Callable[[C], Mapping[str, str] | Awaitable[Mapping[str, str]]]
        | None = None,
        max_connections: int | None = None,
        idle_timeout: Duration | None = None,
        only: Collection[str] | None = None,
        repeatable: Collection[str] = (),
    ) -> None:
        self.prefix = names.prefix_of(name)
        self.name = name
        if importlib.util.find_spec("mcp") is None:
            raise ConfigError("MCPServer needs the mcp package: install stepwell with [mcp]")
        from stepwell.agents.mcp import settings
        from stepwell.agents.mcp.pool import Limits

        self._access: Access | HeadersFunction
        self._limits = Limits()
        try:
            if callable(headers) and command is not None:
                raise ConfigError(
                    "a function for headers needs url=. A program that command= starts gets no "
                    "headers, and serves all of a node's conversations"
                )
            if url is not None and (command, env, cwd) == (None, None, None):
                address = settings.Address(url)
                if callable(headers):
                    self._access = HeadersFunction(headers, address.with_returned)
                elif isinstance(headers, Mapping | None):
                    self._access = address.with_fixed(headers or {})
                else:
                    kind = type(headers).__name__
                    raise ConfigError(f"headers must be a dict or a function, not {kind}")
            elif not isinstance(command, str | None) and (url, headers) == (None, None):
                self._access = settings.to_program(command, env or {}, cwd)
            else:
                raise ConfigError(
                    'give either command=["program", "argument"], with env= and cwd=, or url=, '
                    "with headers="
                )
            if callable(headers):
                most = _MAX_CONNECTIONS if max_connections is None else max_connections
                idle = _IDLE_TIMEOUT if idle_timeout is None else idle_timeout
                self._limits = Limits(
                    checks.integer("max_connections", most, 1), checks.seconds("idle_timeout", idle)
                )
            elif (max_connections, idle_timeout) != (None, None):
                raise ConfigError(
                    "max_connections= and idle_timeout= need a function for headers. Without one, "
                    "a node keeps a single connection"
                )
        except ConfigError as error:
            raise ConfigError(f'MCP server "{name}": {error}') from None
        self._only = None if only is None else checks.names("only", only, most=10_000)
        self._repeatable = checks.names("repeatable", repeatable, most=10_000)
        self._reported_missing: set[str] = set()
        self._pools: dict[asyncio.AbstractEventLoop, Pool] = {}

    async def listing(self, ctx: ListingContext[C]) -> ToolListing:
        """Asks the server for one run's tools and instructions, as the model is to see them."""
        try:
            access = await self._access_for(lambda: ctx.context, math.inf)
            with self._using(access) as links:
                link, listed = await links.listed(math.inf)
        except Failure as failure:
            pause = (failure.retry_after or _BUSY_PAUSE) if failure.busy else None
            raise self._error(failure, retry_after=pause) from failure
        missing = {*(self._only or ())} - {tool.name for tool in listed}
        if missing - self._reported_missing:
            self._reported_missing |= missing
            logger.warning(
                'MCP server "%s" has no tool %s', self.name, " or ".join(sorted(missing))
            )
        specs = [
            ToolSpec(
                name, access.in_results(tool.description or ""), access.in_schema(tool.input_schema)
            )
            for name, tool in sorted(self._offered(listed, access).items())
        ]
        if not (specs and link.instructions):
            return ToolListing(specs)
        heading = f"The server of the tools named {self.prefix}* says this about them:"
        return ToolListing(specs, f"{heading}\n{access.in_results(link.instructions)}")

    async def call(self, ctx: Context[Any], tool: str, arguments: dict[str, Any]) -> object:
        """Makes one attempt at calling `tool`, named as the model sees it, in the call's job."""
        history = CallHistory(ctx.job)
        if history.is_spent:
            raise ToolError(_UNCERTAIN)
        seconds, began = (ctx.job.timeout or math.inf) * _SHARE_FOR_CONNECTING, time.monotonic()
        try:
            access = await self._access_for(lambda: ctx.context, seconds)
            seconds -= time.monotonic() - began
            with self._using(access) as links:
                try:
                    return await self._send(links, seconds, ctx, tool, arguments, history)
                except Failure as failure:
                    if not failure.session_expired or history.is_spent:
                        raise
                return await self._send(links, seconds, ctx, tool, arguments, history)
        except Failure as failure:
            return await self._after(failure, ctx, history)

    async def close(self) -> None:
        """Closes this event loop's connections, and stops the server's process if there is one."""
        loop = asyncio.get_running_loop()
        if pool := self._pools.get(loop):
            await pool.close()
            if pool.is_empty and self._pools.get(loop) is pool:  # Another node may share the loop.
                del self._pools[loop]

    def __repr__(self) -> str:
        return f"<MCPServer {self.name}>"

    async def _access_for(self, read_context: Callable[[], C], seconds: float) -> Access:
        if isinstance(self._access, Access):
            return self._access
        return await self._access.access_for(read_context(), seconds)

    def _using(self, access: Access) -> AbstractContextManager["Links"]:
        from stepwell.agents.mcp.pool import Pool

        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            self._pools[loop] = Pool(self._limits)
        return self._pools[loop].using(access)

    async def _send(
        self,
        links: "Links",
        seconds_to_connect: float,
        ctx: Context[Any],
        name: str,
        arguments: dict[str, Any],
        history: CallHistory,
    ) -> ToolResult:
        link, tool = await self._find(links, name, seconds_to_connect)
        repeatable = self._may_repeat(tool)
        if history.maybe_ran and not repeatable:
            raise ToolError(_UNCERTAIN)
        meta = {"stepwell/idempotencyKey": ctx.idempotency_key}
        async with nullcontext() if _only_reads(tool) else history.sending(repeatable=repeatable):
            try:
                result = await link.call(tool.name, arguments, meta)
                return read_result(result, links.access.in_results)
            except Failure as failure:
                if failure.session_expired:
                    links.retire(link)
                raise

    async def _after(self, failure: Failure, ctx: Context[Any], history: CallHistory) -> ToolResult:
        """Waits, has the job retried, or tells the model what is known."""
        if failure.retryable and not history.is_spent:
            if not failure.busy and not ctx.job.is_last_attempt:
                raise self._error(failure) from failure
            if failure.busy and (pause := await history.book_wait(failure)):
                raise self._error(failure, retry_after=pause) from failure
        logger.warning('MCP server "%s" gave a call no result: %s', self.name, failure)
        if history.maybe_ran:
            known = _UNCERTAIN
        elif failure.taken or failure.maybe_ran:
            known = "the call failed"
        else:
            known = "the call was not run"
        text = f"Error: {known} (the server {failure.reason})"
        return ToolResult(text, is_error=True, cause=failure)

    async def _find(self, links: "Links", name: str, seconds: float) -> tuple["Link", "Tool"]:
        """Finds the tool. For a call that may have effects, first checks the connection."""
        if link := links.current:
            known = self._offered(link.listed, links.access).get(name)
            if known and _only_reads(known):
                return link, known
        try:
            async with asyncio.timeout(seconds if seconds < math.inf else None):
                link, listed = await links.listed(seconds / 2)
        except TimeoutError:
            raise Failure("does not answer") from None
        if (tool := self._offered(listed, links.access).get(name)) is None:
            raise Failure(f"no longer has the tool {name}", retryable=False)
        return link, tool

    def _offered(self, tools: list["Tool"], access: Access) -> dict[str, "Tool"]:
        wanted = (tool for tool in tools if self._only is None or tool.name in self._only)
        chosen = {tool.name: tool for tool in wanted if access.in_names(tool.name) == tool.name}
        return {shown: chosen[own] for shown, own in names.for_model(self.prefix, chosen).items()}

    def _may_repeat(self, tool: "Tool") -> bool:
        idempotent = tool.annotations and tool.annotations.idempotent_hint
        return bool(idempotent) or _only_reads(tool) or tool.name in self._repeatable

    def _error(self, failure: Failure, retry_after: float | None = None) -> ToolsetError:
        error = ToolsetError(
            f'MCP server "{self.name}" {failure.reason}',
            retry_after=retry_after,
            max_attempts=_ATTEMPTS_FOR_HEADERS if failure.in_function else None,
        )
        error.retryable = failure.retryable
        return error


def _only_reads(tool: "Tool") -> bool:
    return bool(tool.annotations and tool.annotations.read_only_hint)
