"""The three kinds of authentication: loopback only, a token, or the host application's hook."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from stepwell.web.security.addresses import is_loopback
from stepwell.web.security.sessions import Sessions
from stepwell.web.security.token import Token

_PROXY_HEADERS = (
    "forwarded",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
    "via",
)


@dataclass(frozen=True)
class Viewer:
    """Someone whom an `auth` hook admits.

    Args:
        name: The name that is recorded with the approvals that this viewer decides.
        read_only: If true, the viewer may look but may change nothing.
    """

    name: str | None = None
    read_only: bool = False


Admission = bool | Viewer | Response | None
Auth = Literal["loopback"] | Token | Callable[[Request], Admission | Awaitable[Admission]]
"""Who may use a dashboard: "loopback", a Token, or a function that checks each request."""


async def admit(auth: Auth, sessions: Sessions | None, request: Request) -> Viewer | Response:
    """Returns the viewer, or a hook's own response, such as a redirect.

    Raises if access is denied.
    """
    if isinstance(auth, str):
        if _is_proxied(request) or request.client is None or not is_loopback(request.client.host):
            raise HTTPException(403, "without a token or a hook, only this machine is served")
        return Viewer()
    if isinstance(auth, Token):
        if (bearer := bearer_of(request)) is None:
            admitted = sessions is not None and await sessions.admit(request)
        else:
            admitted = auth.is_secret(bearer)
        if not admitted:
            raise unauthorized("sign in, or send the token as Authorization: Bearer TOKEN")
        return Viewer()
    # A sync hook may block, hence the thread. An async hook only creates its coroutine there.
    answer = await run_in_threadpool(auth, request)
    admission = await answer if inspect.isawaitable(answer) else answer
    if isinstance(admission, Viewer | Response):
        return admission
    if admission is not True:  # Only True admits: a value that is merely truthy does not.
        raise HTTPException(403, "you may not use this dashboard")
    return Viewer()


def bearer_of(request: Request) -> str | None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return given.strip() if scheme.lower() == "bearer" else None


def unauthorized(message: str) -> HTTPException:
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _is_proxied(request: Request) -> bool:
    # Unless it is told otherwise, nginx adds no header, but speaks HTTP/1.0, which no browser does.
    is_old = request.scope.get("http_version") == "1.0"
    return is_old or any(name in request.headers for name in _PROXY_HEADERS)
