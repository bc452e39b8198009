"""`stepwell web`."""

import asyncio
import os
from typing import TYPE_CHECKING, Annotated

import typer

from stepwell.cli.database import SchemaOption, UrlOption
from stepwell.cli.logs import set_up_logs
from stepwell.cli.option_sets import AppFlags
from stepwell.cli.views import terminal
from stepwell.errors import ConfigError
from stepwell.runtime.app import core_of

if TYPE_CHECKING:
    from stepwell.web.security.access import Auth

TOKEN_VARIABLE = "STEPWELL_WEB_TOKEN"
PORT = 8700


def web(
    target: Annotated[
        str | None,
        typer.Argument(metavar="[MODULE:APP]", help="Needed to send its agents messages."),
    ] = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="0 picks a free one.")
    ] = PORT,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    no_auth: Annotated[
        bool, typer.Option("--no-auth", help="Admit anyone on this machine, with no token.")
    ] = False,
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse every change.")] = False,
    hosts: Annotated[
        list[str] | None,
        typer.Option("--allow-host", metavar="NAME", help="A name that it is reached by."),
    ] = None,
    origins: Annotated[
        list[str] | None,
        typer.Option("--allow-origin", metavar="URL", help="A site whose pages may call the API."),
    ] = None,
    trace_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where a trace is shown, with {trace_id}.")
    ] = None,
    url: UrlOption = None,
    schema: SchemaOption = None,
) -> None:
    """Serve the dashboard and the HTTP API.

    It runs no jobs. Every visitor needs a token: the one in STEPWELL_WEB_TOKEN, or else a new one,
    which is in the link that it prints.
    """
    from stepwell.web import Token, dashboard, server
    from stepwell.web.security.token import new_secret

    given = os.environ.get(TOKEN_VARIABLE)
    if no_auth and given is not None:
        raise ConfigError(f"--no-auth contradicts {TOKEN_VARIABLE}: leave out one of them")
    secret = new_secret() if given is None else given
    auth: Auth = "loopback" if no_auth else Token(secret)
    app = AppFlags(target, url, schema).app()
    core_of(app).load_imports()
    set_up_logs(None)
    served = dashboard(
        app,
        auth=auth,
        read_only=read_only,
        hosts=hosts or (),
        origins=origins or (),
        trace_url=trace_url,
    )

    def announce(address: str) -> None:
        # A token that was given outlives this process, so it is kept out of the output.
        is_new = given is None and not no_auth
        terminal.out(
            f"the dashboard is at {server.link_with(address, secret) if is_new else address}"
        )

    async def serve() -> None:
        with server.listen(host, port, auth) as listener:
            async with core_of(app).connected():
                await server.DashboardServer(served).serve_until_signalled(listener, announce)

    asyncio.run(serve())
