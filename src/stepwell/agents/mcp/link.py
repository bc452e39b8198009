"""One connection to an MCP server, shared by the calls of one event loop."""

import asyncio
import contextvars
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import INTERNAL_ERROR, PARSE_ERROR, CallToolResult, Tool

from stepwell.agents.models.http.endpoint import ProviderEndpoint

Connect = Callable[[], AbstractAsyncContextManager[Client]]

_SECONDS_TO_ANSWER = 30


def over_stdio(command: Sequence[str], env: Mapping[str, str], cwd: str | Path | None) -> Client:
    program, *arguments = command
    return Client(StdioServerParameters(command=program, args=arguments, env=dict(env), cwd=cwd))


@asynccontextmanager
async def over_http(endpoint: ProviderEndpoint) -> AsyncIterator[Client]:
    # A call may be silent for as long as its job's timeout allows.
    timeout = httpx2.Timeout(_SECONDS_TO_ANSWER, read=None, pool=None)
    with _keys_hidden_in_logs(endpoint):
        async with httpx2.AsyncClient(headers=endpoint.headers, timeout=timeout) as http:
            transport = streamable_http_client(
                endpoint.url, http_client=http, keep_open_on_network_error=True
            )
            async with Client(transport) as client:
                yield client


@contextmanager
def _keys_hidden_in_logs(endpoint: ProviderEndpoint) -> Iterator[None]:
    """Redacts keys in the logs of httpx2 and mcp, which print the URL with its path and query."""

    def hide(record: logging.LogRecord) -> bool:
        record.msg, record.args = endpoint.redact(record.getMessage()), ()
        return True

    with ExitStack() as filters:
        for logger in map(logging.getLogger, ("httpx2", "mcp.client.streamable_http")):
            logger.addFilter(hide)
            filters.callback(logger.removeFilter, hide)
        yield


def is_refusal(error: BaseException) -> bool:
    """Whether the server definitely refused the call.

    An internal error does not count, since the client also reports a gateway's 504 as one.
    """
    return (
        isinstance(error, MCPError)
        and not isinstance(error, ConnectionClosedError | SessionNotFoundError)
        and error.code not in (INTERNAL_ERROR, PARSE_ERROR)
    )


class Link:
    """A connection held by its own task, since one task must both enter and exit the client."""

    def __init__(self, connect: Connect) -> None:
        self.listed: list[Tool] = []
        """The tools as last listed. Emptied after a failure, when the connection may be dead."""
        self.open_calls = 0
        self._opened: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        # Without an empty context, the task would stay in the first job's trace for good.
        self.holder = asyncio.create_task(self._hold(connect), context=contextvars.Context())

    async def _client(self) -> Client:
        either: list[asyncio.Future[Any]] = [self._opened, self.holder]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self.holder.done():
            return self._opened.result()
        failure = None if self.holder.cancelled() else self.holder.result()
        raise failure or ConnectionError("the connection was closed")

    async def tools(self) -> list[Tool]:
        """Lists the tools without using a cache, which also proves that the connection works."""
        tools: list[Tool] = []
        cursor = None
        with self._doubted_on_failure():
            async with asyncio.timeout(_SECONDS_TO_ANSWER):
                client = await self._client()
                while True:
                    page = await client.list_tools(cursor=cursor, cache_mode="refresh")
                    tools += page.tools
                    if not (cursor := page.next_cursor):
                        self.listed = tools
                        return tools

    async def call(self, tool: str, arguments: dict[str, Any], meta: Any) -> CallToolResult:
        self.open_calls += 1
        try:
            with self._doubted_on_failure():
                return await (await self._client()).call_tool(tool, arguments, meta=meta)
        finally:
            self.open_calls -= 1

    @contextmanager
    def _doubted_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:  # This includes a job's timeout, since the server may be hanging.
            self.listed = []
            raise

    async def _hold(self, connect: Connect) -> Exception | None:
        try:
            async with connect() as client:
                self._opened.set_result(client)
                await asyncio.Event().wait()
        except Exception as error:
            return error
        return None
