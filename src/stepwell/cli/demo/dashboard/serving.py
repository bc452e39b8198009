"""Keeps the demo's database busy after the crash, and serves its dashboard until Ctrl-C."""

import asyncio
import logging
import socket

from stepwell import App
from stepwell.cli.demo.dashboard import support
from stepwell.cli.demo.dashboard.trade import QUEUES, Trade
from stepwell.cli.views import terminal
from stepwell.web import Token, dashboard, server
from stepwell.web.security.token import new_secret


def serve(listener: socket.socket, url: str) -> None:
    # The shop's jobs fail on purpose. The dashboard shows the errors, so they are not logged.
    logging.getLogger("stepwell").addHandler(logging.NullHandler())
    asyncio.run(_serve(listener, App(url, queues=QUEUES, grace=0)))


async def _serve(listener: socket.socket, app: App) -> None:
    trade, agent = Trade(app), support.agent_of(app)
    secret = new_secret()
    served = server.DashboardServer(dashboard(app, auth=Token(secret)))

    def announce(url: str) -> None:
        terminal.out(f"\nThe dashboard is at {server.link_with(url, secret)}")
        terminal.out("Ctrl-C ends the demo.")

    async with app.running(), asyncio.TaskGroup() as tasks:
        await support.open_conversations(app, agent)
        trading = tasks.create_task(trade.carry_on())
        await served.serve_until_signalled(listener, announce)
        trading.cancel()
