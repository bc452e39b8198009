"""The Streamable HTTP transport, and what it saw of the answer to each request."""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import httpx2
from mcp.client.streamable_http import streamable_http_client

from stepwell.agents.models.http.endpoint import ProviderEndpoint
from stepwell.agents.models.sending import using

MAX_EVENT_BYTES = 64 * 2**20

_SECONDS_TO_CONNECT = 30
_SECONDS_TO_END_SESSION = 5


@dataclass
class Posts:
    """The POSTs of one request. The SDK's errors give neither their status nor their headers."""

    response: httpx2.Response | None = None
    """The response to the latest."""
    accepted: bool = False
    """Whether the server has accepted any, in which case it may have begun the work."""


_watched: ContextVar[Posts | None] = ContextVar("stepwell.mcp.posts", default=None)


@contextmanager
def watching() -> Iterator[Posts]:
    """Watches the enclosed request, which the SDK sends in a copy of its caller's context."""
    with using(_watched, posts := Posts()):
        yield posts


@asynccontextmanager
async def over_http(endpoint: ProviderEndpoint) -> AsyncIterator[Any]:
    # A call may be silent for as long as its job's timeout allows.
    timeout = httpx2.Timeout(_SECONDS_TO_CONNECT, read=None, pool=None)
    hooks: dict[str, list[Any]] = {"request": [_before], "response": [_after]}
    with _keys_hidden_in_logs(endpoint):
        async with (
            httpx2.AsyncClient(
                headers=endpoint.headers, timeout=timeout, event_hooks=hooks
            ) as http,
            streamable_http_client(
                endpoint.url,
                http_client=http,
                max_sse_event_size=MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams


async def _before(request: httpx2.Request) -> None:
    if request.method == "DELETE":
        request.extensions["timeout"] = httpx2.Timeout(_SECONDS_TO_END_SESSION).as_dict()
    elif request.method == "POST" and (posts := _watched.get()):
        posts.response = None


async def _after(response: httpx2.Response) -> None:
    if response.request.method == "POST" and (posts := _watched.get()):
        posts.response = response
        posts.accepted |= response.is_success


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
