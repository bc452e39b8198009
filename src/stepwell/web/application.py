"""Putting the pages and the API together behind the guard."""

from collections.abc import Collection

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from stepwell.errors import ConfigError
from stepwell.runtime.app import App
from stepwell.web import failures
from stepwell.web.guard import Guard
from stepwell.web.routes import routes
from stepwell.web.security.access import Auth
from stepwell.web.settings import Settings
from stepwell.web.site import Site

MAX_BODY = 2**20


def dashboard(
    app: App,
    *,
    auth: Auth,
    read_only: bool = False,
    hosts: Collection[str] = (),
    origins: Collection[str] = (),
    trace_url: str | None = None,
    max_body: int = MAX_BODY,
) -> ASGIApp:
    """The dashboard and the JSON API, to be served alone or mounted under any prefix.

    Args:
        app: The app whose database is shown. Only its agents can be sent messages.
        auth: A `Token`; a function of the request, sync or async, that returns True, a `Viewer`,
            False, or a response of its own; or "loopback", to serve this machine alone.
        read_only: Refuse every change.
        hosts: The dashboard's host names, besides localhost, such as "*.example.com".
        origins: Other sites whose pages may call the API, such as "https://app.example.com".
        trace_url: The URL of a trace in your trace viewer, with `{trace_id}` in it.
        max_body: The most bytes in a request's body.
    """
    if not isinstance(app, App):
        raise ConfigError(f"a dashboard's first argument is the App, not {type(app).__name__}")
    settings = Settings(auth, read_only, hosts, origins, trace_url, max_body)
    routed = Starlette(routes=routes(), exception_handlers={HTTPException: failures.explain})
    routed.router.redirect_slashes = False  # Starlette would redirect to an absolute URL.
    guarded = Guard(routed, Site(app, settings))
    if not origins:
        return guarded
    return CORSMiddleware(
        guarded, list(origins), ["GET", "POST", "DELETE"], ["*"], allow_credentials=True
    )
