"""Signing in and out: a browser trades the token for a session cookie."""

from psycopg.errors import InsufficientPrivilege, ReadOnlySqlTransaction
from starlette.exceptions import HTTPException
from starlette.responses import Response

from stepwell.errors import DatabaseUnavailable
from stepwell.web import values
from stepwell.web.endpoint import Endpoints
from stepwell.web.failures import Failure
from stepwell.web.params import Params
from stepwell.web.request_context import RequestContext
from stepwell.web.security.access import unauthorized
from stepwell.web.security.sessions import SESSION_SECONDS, cookie_name
from stepwell.web.security.token import Token

endpoints = Endpoints()

_NOT_ENDED = (
    "this browser is signed out, but a copy of its cookie would still work: the database is "
    "away, or the dashboard's role may not write to the table ended_sessions"
)


class Credentials(Params):
    token: str


@endpoints("POST", "/session")
async def sign_in(ctx: RequestContext, params: Credentials) -> Response:
    token, sessions = ctx.site.settings.auth, ctx.site.sessions
    if sessions is None or not isinstance(token, Token):
        raise HTTPException(404, "this dashboard takes no token")
    if not token.is_secret(params.token.strip()):
        raise unauthorized("that is not the token")
    if await sessions.admit(ctx.request):  # A second session would leave the first one unended.
        return Response(status_code=204)
    return _with_cookie(ctx, Response(status_code=204), sessions.begin(), SESSION_SECONDS)


@endpoints("DELETE", "/session")
async def sign_out(ctx: RequestContext, params: Params) -> Response:
    try:
        if ctx.site.sessions is not None:
            await ctx.site.sessions.end(ctx.request)
    except (DatabaseUnavailable, InsufficientPrivilege, ReadOnlySqlTransaction):
        return _with_cookie(ctx, values.respond(Failure(_NOT_ENDED), 503), "", 0)
    return _with_cookie(ctx, Response(status_code=204), "", 0)


def _with_cookie(ctx: RequestContext, response: Response, value: str, seconds: int) -> Response:
    # Behind a proxy, only the browser knows whether it used TLS.
    secure = ctx.request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        cookie_name(ctx.request),
        value,
        seconds,
        path=ctx.prefix or "/",
        secure=secure,
        httponly=True,
    )
    return response
