"""An MCP server as a set of tools, each call of which is a job."""

import asyncio
import importlib.util
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepwell.agents.errors import ToolError, ToolsetError
from stepwell.agents.mcp import names
from stepwell.agents.mcp.failure import Failure
from stepwell.agents.mcp.history import CallHistory
from stepwell.agents.mcp.results import read_result
from stepwell.agents.models import ToolSpec
from stepwell.agents.models.http.redaction import Secrets
from stepwell.agents.steps.context import Context
from stepwell.agents.steps.results.result import ToolResult
from stepwell.agents.steps.toolset import seconds_allowed
from stepwell.errors import ConfigError
from stepwell.queue import checks
from stepwell.queue.jobs.returns import Snooze
from stepwell.runtime.execution.outcomes import SnoozeFor
from stepwell.telemetry.loggers import get_logger

if TYPE_CHECKING:
    from mcp.types import Tool

    from stepwell.agents.mcp.link import Link

logger = get_logger(__name__)

_UNCERTAIN = (
    "the call was sent, but its result was lost, so it may or may not have taken effect. "
    "Find out which before you call again"
)
_BUSY_PAUSE = 5.0
_SHARE_FOR_CONNECTING = 0.8
"""Of an attempt's time. Were the job to time out, nobody would know that nothing was sent."""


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
        from stepwell.agents.mcp import settings

        self._keys = Secrets()
        try:
            if url is not None and (command, env, cwd) == (None, None, None):
                self._links = settings.to_url(url, headers or {}, self._keys)
            elif not isinstance(command, str | None) and (url, headers) == (None, None):
                self._links = settings.to_program(command, env or {}, cwd, self._keys)
            else:
                raise ConfigError(
                    'give either command=["program", "argument"], with env= and cwd=, or url=, '
                    "with headers="
                )
        except ConfigError as error:
            raise ConfigError(f'MCP server "{name}": {error}') from None
        self._only = None if only is None else checks.names("only", only, most=10_000)
        self._repeatable = checks.names("repeatable", repeatable, most=10_000)
        self._reported_missing: set[str] = set()
        self._instructions: str | None = None

    async def specs(self) -> list[ToolSpec]:
        """Asks the server for its tools, and returns their specs as the model sees them."""
        try:
            link, listed = await self._links.listed()
        except Failure as failure:
            raise self._error(failure) from failure
        self._instructions = link.instructions
        missing = {*(self._only or ())} - {tool.name for tool in listed}
        if missing - self._reported_missing:
            self._reported_missing |= missing
            logger.warning(
                'MCP server "%s" has no tool %s', self.name, " or ".join(sorted(missing))
            )
        return [
            ToolSpec(name, self._keys.redact(tool.description or ""), tool.input_schema)
            for name, tool in sorted(self._offered(listed).items())
        ]

    def instructions(self) -> str | None:
        """Returns what the server said about using its tools, when `specs` last asked for them."""
        if not self._instructions:
            return None
        heading = f"The server of the tools named {self.prefix}* says this about them:"
        return f"{heading}\n{self._keys.redact(self._instructions)}"

    async def call(self, ctx: Context[Any], tool: str, arguments: dict[str, Any]) -> object:
        """Makes one attempt at calling `tool`, named as the model sees it, in the call's job."""
        history = CallHistory(ctx.job)
        if history.is_spent:
            raise ToolError(_UNCERTAIN)
        try:
            try:
                return await self._send(ctx, tool, arguments, history)
            except Failure as failure:
                if not failure.session_expired or history.is_spent:
                    raise
            return await self._send(ctx, tool, arguments, history)
        except Failure as failure:
            return await self._after(failure, ctx, history)

    async def close(self) -> None:
        """Closes this event loop's connection, and stops the server's process if there is one."""
        await self._links.close()

    def __repr__(self) -> str:
        return f"<MCPServer {self.name}>"

    async def _send(
        self, ctx: Context[Any], name: str, arguments: dict[str, Any], history: CallHistory
    ) -> ToolResult:
        link, tool = await self._find(name, seconds_allowed(ctx))
        repeatable = self._may_repeat(tool)
        if history.maybe_ran and not repeatable:
            raise ToolError(_UNCERTAIN)
        meta = {"stepwell/idempotencyKey": ctx.idempotency_key}
        async with nullcontext() if _only_reads(tool) else history.sending(repeatable=repeatable):
            try:
                return read_result(await link.call(tool.name, arguments, meta), self._keys.redact)
            except Failure as failure:
                if failure.session_expired:
                    self._links.retire(link)
                raise

    async def _after(
        self, failure: Failure, ctx: Context[Any], history: CallHistory
    ) -> ToolResult | Snooze:
        """Waits, has the job retried, or tells the model what is known."""
        if failure.retryable and not history.is_spent:
            if not failure.busy and not ctx.job.is_last_attempt:
                raise self._error(failure) from failure
            if failure.busy and (pause := await history.book_wait(failure)):
                return SnoozeFor(pause, what="rate")
        logger.warning('MCP server "%s" gave a call no result: %s', self.name, failure)
        if history.maybe_ran:
            known = _UNCERTAIN
        elif failure.taken or failure.maybe_ran:
            known = "the call failed"
        else:
            known = "the call was not run"
        text = f"Error: {known} (the server {failure.reason})"
        return ToolResult(text, is_error=True, cause=failure)

    async def _find(self, name: str, timeout: float | None) -> tuple["Link", "Tool"]:
        """Finds the tool. For a call that may have effects, first checks the connection."""
        if link := self._links.current:
            known = self._offered(link.listed).get(name)
            if known and _only_reads(known):
                return link, known
        try:
            async with asyncio.timeout(timeout and timeout * _SHARE_FOR_CONNECTING):
                link, listed = await self._links.listed()
        except TimeoutError:
            raise Failure("does not answer") from None
        if (tool := self._offered(listed).get(name)) is None:
            raise Failure(f"no longer has the tool {name}", retryable=False)
        return link, tool

    def _offered(self, tools: list["Tool"]) -> dict[str, "Tool"]:
        chosen = {t.name: t for t in tools if self._only is None or t.name in self._only}
        return {shown: chosen[own] for shown, own in names.for_model(self.prefix, chosen).items()}

    def _may_repeat(self, tool: "Tool") -> bool:
        idempotent = tool.annotations and tool.annotations.idempotent_hint
        return bool(idempotent) or _only_reads(tool) or tool.name in self._repeatable

    def _error(self, failure: Failure) -> ToolsetError:
        error = ToolsetError(f'MCP server "{self.name}" {failure.reason}')
        error.retryable = failure.retryable
        if failure.busy:
            error.retry_after = failure.retry_after or _BUSY_PAUSE
        return error


def _only_reads(tool: "Tool") -> bool:
    return bool(tool.annotations and tool.annotations.read_only_hint)
