"""The demo from beginning to end."""

import asyncio
import io
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack

from stepwell.agents import Agent, Message, Model, ModelError, Request
from stepwell.cli.demo import shop
from stepwell.cli.demo.checks import DemoCheck, checks_of
from stepwell.cli.demo.crash import Crash
from stepwell.cli.demo.screen import Screen
from stepwell.cli.demo.workers import (
    BASE_URL_VARIABLE,
    MODEL_VARIABLE,
    WorkerProcess,
    worker_process,
)
from stepwell.errors import ConfigError
from stepwell.queue.db import connection
from stepwell.runtime.app import core_of
from stepwell.runtime.connections.address import URL_VARIABLES
from stepwell.runtime.embedded import EmbeddedServer
from stepwell.testing.collector import Collector
from stepwell.testing.scripted_server import ScriptedServer


def tell(
    real_model: str | None, base_url: str | None, afterwards: Callable[[str], None] | None = None
) -> list[DemoCheck]:
    """Runs the demo.

    `afterwards` is called with the database's URL before the database is removed.
    """
    _isolate(keep_provider=real_model is not None)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    name = "scripted" if real_model is None else real_model.removeprefix("openai:")
    with ExitStack() as stack:
        if real_model is None:
            base_url = stack.enter_context(ScriptedServer(shop.script)).base_url
        else:
            asyncio.run(_try_out(shop.model_at(name, base_url)))
        screen = Screen()
        screen.title()
        collector = stack.enter_context(Collector())
        variables = {
            MODEL_VARIABLE: name,
            BASE_URL_VARIABLE: base_url or "",
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OTEL_METRICS_EXPORTER": "none",
        }
        # The workers start first, so that they load while the database server is being created.
        workers = [stack.enter_context(worker_process(label, variables)) for label in "AB"]
        server = stack.enter_context(EmbeddedServer.temporary())
        agent = shop.support_agent(server.url, shop.model_at(name, base_url))
        asyncio.run(agent.app.migrate())
        for worker in workers:
            worker.connect_to(server.url)
        checks = asyncio.run(_play(screen, agent, workers, collector, real_model))
        if afterwards is not None:
            afterwards(server.url)
        return checks


async def _play(
    screen: Screen,
    agent: Agent[None],
    workers: list[WorkerProcess],
    collector: Collector,
    real_model: str | None,
) -> list[DemoCheck]:
    async with (
        agent.app,
        await connection.connect(await core_of(agent.app).database.connector()) as conn,
    ):
        screen.setting(conn.info.server_version, real_model, workers)
        crash = Crash(agent, conn, workers, collector)
        await crash.start_conversations()
        screen.started()
        if kill := await crash.kill_a_worker():
            screen.killed(kill)
        report = await crash.await_recovery()
    if kill:
        screen.recovery(kill, report)
    screen.answers(report)
    screen.trace(collector.spans, report)
    checks = checks_of(kill, report, collector.spans, scripted=real_model is None)
    screen.checks(checks)
    return checks


def _isolate(*, keep_provider: bool) -> None:
    """Keep the demo, and the processes that it starts, away from the user's own services."""
    prefixes = ("OTEL_", "PG") if keep_provider else ("OTEL_", "PG", "OPENAI_")
    for name in list(os.environ):
        if name in URL_VARIABLES or name.startswith(prefixes):
            del os.environ[name]
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if unproxied != "*":
        os.environ["no_proxy"] = ",".join(filter(None, (unproxied, "127.0.0.1")))


async def _try_out(model: Model) -> None:
    """Makes one test call, so a wrong key or address fails now, not after minutes of retries."""
    try:
        await model.complete([Message.user("Reply with the word OK.")], Request())
    except ModelError as error:
        if not error.retryable:
            raise ConfigError(str(error)) from None
        if not error.rate_limited:
            raise
