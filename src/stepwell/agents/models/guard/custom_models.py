"""Seeing where a user's model class sends its requests, since it has no URL that could be read.

Nothing here is installed until a test calls such a model, and it acts only inside those calls.
"""

import importlib
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from stepwell.agents.models.guard import refusals
from stepwell.agents.models.identity import declared_by
from stepwell.agents.models.sending import using

_LOOK_UPS = ("socket.getaddrinfo", "socket.gethostbyname")

_calling: ContextVar[str | None] = ContextVar("stepwell.guarded_model", default=None)


def watching(model: object) -> AbstractContextManager[None]:
    if not refusals.are_on():
        return nullcontext()
    _install()
    return using(_calling, declared_by(model).name)


@cache
def _install() -> None:
    sys.addaudithook(_check_socket)
    _follow_into_threads()
    # Providers' SDKs use these. A socket would show only a proxy, and nothing if it is reused, and
    # asyncio looks names up in a thread that lacks the call's context.
    for library in ("httpx", "httpx2"):
        with suppress(ImportError):
            module = importlib.import_module(library)
            plain, asynchronous = module.HTTPTransport, module.AsyncHTTPTransport
            plain.handle_request = _checked(plain.handle_request)
            asynchronous.handle_async_request = _checked(asynchronous.handle_async_request)


def _follow_into_threads() -> None:
    """Neither a new thread nor `run_in_executor` is given the caller's context."""
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit
    start = threading.Thread.start

    @wraps(submit)
    def submit_watched(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        if (name := _calling.get()) is None:
            return submit(pool, function, *args, **kwargs)
        # asyncio's look-up may be psycopg's, for the database. What connects afterwards is checked.
        if getattr(function, "__name__", None) not in ("getaddrinfo", "_getaddrinfo_debug"):
            function = _as_part_of(name, function)
        with using(_calling, None):  # A thread that the pool starts now will serve others too.
            return submit(pool, function, *args, **kwargs)

    @wraps(start)
    def start_watched(thread: Any) -> None:
        if (name := _calling.get()) is not None:
            thread.run = _as_part_of(name, thread.run)
        start(thread)

    ThreadPoolExecutor.submit = submit_watched  # type: ignore[method-assign]
    threading.Thread.start = start_watched  # type: ignore[method-assign, assignment]


def _as_part_of(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def watched(*args: Any, **kwargs: Any) -> Any:
        with using(_calling, name):
            return function(*args, **kwargs)

    return watched


def _checked(send: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(send)
    def checked(transport: Any, request: Any) -> Any:
        # Over a Unix socket, the URL's host is only a header.
        if (name := _calling.get()) is not None and not getattr(transport._pool, "_uds", None):
            refusals.require_loopback(name, request.url.host)
        return send(transport, request)

    return checked


def _check_socket(event: str, args: tuple[Any, ...]) -> None:
    if not event.startswith(("socket.", "http.client.send")) or (name := _calling.get()) is None:
        return
    host = None
    if event in _LOOK_UPS:
        host = args[0]
    elif event == "socket.connect" and args[0].family in (socket.AF_INET, socket.AF_INET6):
        host = args[1][0]
    elif event == "http.client.send":  # requests and urllib3 keep their connections alive.
        conn = args[0]
        if getattr(conn.sock, "family", None) != socket.AF_UNIX:
            host = conn._tunnel_host or conn.host
    if host:
        refusals.require_loopback(name, host if isinstance(host, str) else bytes(host).decode())
