"""One connection to an MCP server, shared by the calls of one event loop."""

import asyncio
import contextvars
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from mcp import Client
from mcp.shared.exceptions import MCPError
from mcp.types import INVALID_PARAMS, Tool

from stepwell.agents.mcp.diagnosis import diagnose
from stepwell.agents.mcp.failure import Failure
from stepwell.agents.mcp.http import watching
from stepwell.agents.mcp.leniency import be_lenient

Connect = Callable[[], Any]
"""Makes a transport, or the parameters of a program."""

_SECONDS_TO_ANSWER = 30


class Link:
    """A connection held by its own task, since one task must both enter and exit the client.

    Its requests raise only `Failure`.
    """

    def __init__(self, connect: Connect, redact: Callable[[str], str]) -> None:
        self.listed: list[Tool] = []
        """The tools as last listed. Emptied after a failure, when the connection may be dead."""
        self.instructions: str | None = None
        self.open_calls = 0
        self._redact = redact
        self._retired = False
        self._opened: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        # Without an empty context, the task would stay in the first job's trace for good.
        self.holder = asyncio.create_task(self._hold(connect), context=contextvars.Context())

    async def tools(self) -> list[Tool]:
        """Lists the tools, which also proves that the connection works."""
        with self._request():
            async with asyncio.timeout(_SECONDS_TO_ANSWER):
                self.listed = await _all_pages(await self._client())
        return self.listed

    async def call(self, tool: str, arguments: dict[str, Any], meta: Any) -> dict[str, Any]:
        """Returns the result as the server wrote it."""
        self.open_calls += 1
        try:
            with self._request():
                wrapped = await (await self._client()).call_tool(tool, arguments, meta=meta)
        finally:
            self.open_calls -= 1
            if self._retired:
                self.retire()
        return dict(wrapped.structured_content)

    def retire(self) -> None:
        """Closes the connection, but not before the open calls have their results."""
        self._retired = True
        if not (self.open_calls or self.holder.cancelling()):
            self.holder.cancel()

    async def _client(self) -> Client:
        either: list[asyncio.Future[Any]] = [self._opened, self.holder]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not (self.holder.done() or self._retired):
            return self._opened.result()
        failure = self.holder.done() and not self.holder.cancelled() and self.holder.result()
        raise replace(failure or Failure("closed the connection"), maybe_ran=False)

    @contextmanager
    def _request(self) -> Iterator[None]:
        with watching() as posts:
            try:
                yield
            except BaseException as error:  # Also a job's timeout, since the server may be hanging.
                self.listed = []
                if isinstance(error, Failure) or not isinstance(error, Exception):
                    raise
                raise diagnose(error, posts, self._redact) from None

    async def _hold(self, connect: Connect) -> Failure | None:
        try:
            with self._request():
                # A result that fails its tool's output schema is still the result.
                client = Client(connect(), middleware=[be_lenient], validate_tool_results=False)
                async with client:
                    self.instructions = client.instructions
                    self._opened.set_result(client)
                    await asyncio.Event().wait()
        except Failure as failure:
            return failure
        return None


async def _all_pages(client: Client) -> list[Tool]:
    """An empty cursor is a cursor, yet some servers mean the end by it, or always give one."""
    tools: dict[str, Tool] = {}
    cursor: str | None = None
    followed: set[str] = set()
    while True:
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if cursor == "" and error.code == INVALID_PARAMS:
                break
            raise
        known = len(tools)
        tools |= {tool.name: tool for tool in page.tools}
        cursor = page.next_cursor
        if cursor is None or (cursor in followed and len(tools) == known):
            break
        followed.add(cursor)
    return list(tools.values())
