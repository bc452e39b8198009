"""Seeing where a user's model class sends its requests, since it has no URL that could be read.

Nothing here is installed until a test calls such a model, and it acts only inside those calls.
"""

import importlib
import socket
import sys
from collections.abc import Callable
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
    # Providers' SDKs use these. A socket would show only a proxy, and nothing if it is reused, and
    # asyncio looks names up in a thread that lacks the call's context.
    for library in ("httpx", "httpx2"):
        with suppress(ImportError):
            module = importlib.import_module(library)
            plain, asynchronous = module.HTTPTransport, module.AsyncHTTPTransport
            plain.handle_request = _checked(plain.handle_request)
            asynchronous.handle_async_request = _checked(asynchronous.handle_async_request)


def _checked(send: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(send)
    def checked(transport: Any, request: Any) -> Any:
        # Over a Unix socket, the URL's host is only a header.
        if (name := _calling.get()) is not None and not getattr(transport._pool, "_uds", None):
            refusals.require_loopback(name, request.url.host)
        return send(transport, request)

    return checked


def _check_socket(event: str, args: tuple[Any, ...]) -> None:
    if not event.startswith("socket.") or (name := _calling.get()) is None:
        return
    host = None
    if event in _LOOK_UPS:
        host = args[0]
    elif event == "socket.connect" and args[0].family in (socket.AF_INET, socket.AF_INET6):
        host = args[1][0]
    if host:
        refusals.require_loopback(name, host if isinstance(host, str) else bytes(host).decode())
