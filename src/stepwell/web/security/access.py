"""The three kinds of authentication: loopback only, a token, or the host application's hook."""

import hmac
import inspect
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from stepwell.errors import ConfigError
from stepwell.web.security.addresses import is_loopback

SESSION_SECONDS = 12 * 3600
_SHORTEST_TOKEN = 16
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


@dataclass(frozen=True)
class Viewer:
    """Someone whom an `auth` hook admits.

    Args:
        name: The name that is recorded with the approvals that this viewer decides.
        read_only: If true, the viewer may look but may change nothing.
    """

    name: str | None = None
    read_only: bool = False


class Token:
    """A shared secret. Programs send it as a bearer token; a browser trades it for a cookie."""

    def __init__(self, secret: str) -> None:
        if not (isinstance(secret, str) and re.fullmatch(f"[!-~]{{{_SHORTEST_TOKEN},}}", secret)):
            raise ConfigError(
                f"a token must be at least {_SHORTEST_TOKEN} ASCII characters, with no spaces: "
                "make one with openssl rand -hex 24"
            )
        self._secret = secret

    def is_secret(self, given: str) -> bool:
        """Whether `given` equals the secret. The comparison takes constant time."""
        return _equal(given, self._secret)

    def new_session(self) -> str:
        """Returns a signed cookie value that is valid for 12 hours.

        The value does not contain the secret, and becomes invalid if the token is changed.
        """
        return self._signed(str(int(time.time()) + SESSION_SECONDS))

    def admits(self, request: Request) -> bool:
        """Whether the request carries the bearer token, or else a valid session cookie."""
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self.is_secret(given.strip())
        session = request.cookies.get(cookie_name(request), "")
        expiry = session.partition(".")[0]
        return _equal(session, self._signed(expiry)) and int(expiry) > time.time()

    def _signed(self, expiry: str) -> str:
        signature = hmac.digest(self._secret.encode(), f"session {expiry!a}".encode(), "sha256")
        return f"{expiry}.{signature.hex()}"


Admission = bool | Viewer | Response | None
Auth = Literal["loopback"] | Token | Callable[[Request], Admission | Awaitable[Admission]]
"""Who may use a dashboard: "loopback", a Token, or a function that checks each request."""


async def admit(auth: Auth, request: Request) -> Viewer | Response:
    """Returns the viewer, or a hook's own response, such as a redirect.

    Raises if access is denied.
    """
    if isinstance(auth, str):
        proxied = any(name in request.headers for name in _PROXY_HEADERS)
        if proxied or request.client is None or not is_loopback(request.client.host):
            raise HTTPException(403, "without a token or a hook, only this machine is served")
        return Viewer()
    if isinstance(auth, Token):
        if not auth.admits(request):
            raise unauthorized("send the token as Authorization: Bearer TOKEN")
        return Viewer()
    # A sync hook may block, hence the thread. An async hook only creates its coroutine there.
    answer = await run_in_threadpool(auth, request)
    admission = await answer if inspect.isawaitable(answer) else answer
    if isinstance(admission, Viewer | Response):
        return admission
    if admission is not True:  # Only True admits: a value that is merely truthy does not.
        raise HTTPException(403, "you may not use this dashboard")
    return Viewer()


def cookie_name(request: Request) -> str:
    """Names the cookie by port. A host's ports share cookies, so two dashboards would collide."""
    port = request.headers["host"].rpartition(":")[2]
    return f"stepwell_session_{port}" if port.isdecimal() else "stepwell_session"


def unauthorized(message: str) -> HTTPException:
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _equal(given: str, expected: str) -> bool:
    return hmac.compare_digest(ascii(given), ascii(expected))
