"""Signing in and out: a browser trades the token for a session cookie."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from stepwell.web.endpoint import Endpoints
from stepwell.web.params import Params
from stepwell.web.request_context import RequestContext
from stepwell.web.security.access import SESSION_SECONDS, Token, cookie_name, unauthorized

endpoints = Endpoints()


class Credentials(Params):
    token: str


@endpoints("POST", "/session")
async def sign_in(ctx: RequestContext, params: Credentials) -> Response:
    token = ctx.site.settings.auth
    if not isinstance(token, Token):
        raise HTTPException(404, "this dashboard takes no token")
    if not token.is_secret(params.token.strip()):
        raise unauthorized("that is not the token")
    return _with_cookie(ctx, token.new_session(), SESSION_SECONDS)


@endpoints("DELETE", "/session")
async def sign_out(ctx: RequestContext, params: Params) -> Response:
    return _with_cookie(ctx, "", 0)


def _with_cookie(ctx: RequestContext, value: str, seconds: int) -> Response:
    # Behind a proxy, only the browser knows whether it used TLS.
    secure = ctx.request.headers.get("origin", "").startswith("https:")
    response = Response(status_code=204)
    response.set_cookie(
        cookie_name(ctx.request),
        value,
        seconds,
        path=ctx.prefix or "/",
        secure=secure,
        httponly=True,
    )
    return response
