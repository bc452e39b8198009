"""A browser trades the token for a cookie."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from stepwell.web.endpoint import Endpoints
from stepwell.web.params import Given
from stepwell.web.request_context import Visit
from stepwell.web.security.access import SESSION_SECONDS, Token, cookie_name, unauthorized

endpoints = Endpoints()


class Credentials(Given):
    token: str


@endpoints("POST", "/session")
async def sign_in(visit: Visit, given: Credentials) -> Response:
    token = visit.site.settings.auth
    if not isinstance(token, Token):
        raise HTTPException(404, "this dashboard takes no token")
    if not token.is_secret(given.token.strip()):
        raise unauthorized("that is not the token")
    return _with_cookie(visit, token.new_session(), SESSION_SECONDS)


@endpoints("DELETE", "/session")
async def sign_out(visit: Visit, given: Given) -> Response:
    return _with_cookie(visit, "", 0)


def _with_cookie(visit: Visit, value: str, seconds: int) -> Response:
    # Behind a proxy, only the browser knows whether it used TLS.
    secure = visit.request.headers.get("origin", "").startswith("https:")
    response = Response(status_code=204)
    response.set_cookie(
        cookie_name(visit.request),
        value,
        seconds,
        path=visit.prefix or "/",
        secure=secure,
        httponly=True,
    )
    return response
