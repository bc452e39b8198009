"""`stepwell worker`."""

import asyncio
import re
from typing import Annotated

import typer

from stepwell.cli.database import SchemaOption, UrlOption
from stepwell.cli.logs import Format, FormatOption, LogLevelOption, set_up_logs
from stepwell.cli.processes.assignment import Assignment
from stepwell.cli.processes.foreground import SignalledNode
from stepwell.cli.processes.health_port import not_running, serving_health
from stepwell.cli.processes.supervisor import Supervisor
from stepwell.errors import ConfigError
from stepwell.runtime.node.quota import Quota

_SIZE = re.compile(r"(\d{1,15}(?:\.\d{1,9})?) ?(?:([KMGT])I?)?B?", re.ASCII)


def worker(
    target: Annotated[str, typer.Argument(metavar="MODULE:APP", help="Such as shop.jobs:app.")],
    queues: Annotated[
        list[str] | None,
        typer.Option("--queues", metavar="A,B", help="Serve only these queues, instead of all."),
    ] = None,
    processes: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Run N nodes, and restart any that dies."),
    ] = None,
    max_jobs: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Replace a process once it has run N jobs."),
    ] = None,
    max_memory: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Replace a process that uses more, such as 500M."),
    ] = None,
    reload: Annotated[
        bool,
        typer.Option("--reload", help="Restart when a Python file under this folder changes."),
    ] = False,
    health_port: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=65535, help="Serve a health check on this port."),
    ] = None,
    health_host: Annotated[
        str, typer.Option(metavar="HOST", help="The address of the health check.")
    ] = "127.0.0.1",
    url: UrlOption = None,
    listen_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A direct URL to listen on, past a pooler."),
    ] = None,
    schema: SchemaOption = None,
    log_level: LogLevelOption = None,
    log_format: FormatOption = Format.TEXT,
) -> None:
    """Run an app's jobs.

    SIGTERM or Ctrl-C lets running jobs finish. A second signal releases them at once.
    """
    # An unset shell variable must not quietly open the port to every network.
    for option, value in (("--health-host", health_host), ("--listen-url", listen_url)):
        if value is not None and not value.strip():
            raise ConfigError(f"{option} is empty: give a value, or leave the option out")
    only = _names(queues) if queues else None
    memory = None if max_memory is None else _bytes(max_memory)
    quota = Quota(max_jobs, memory) if max_jobs or memory else None
    assignment = Assignment(target, only, url, listen_url, schema, log_level, log_format, quota)
    if processes is None and not reload and quota is None:
        app, node = assignment.load(), SignalledNode()
        starting = not_running("the node is starting")
        with serving_health(health_host, health_port, lambda: [node.health() or starting]):
            assignment.run(app, node)
    else:
        set_up_logs(log_level, log_format)
        supervisor = Supervisor(assignment, processes or 1)
        with serving_health(health_host, health_port, supervisor.health):
            raise typer.Exit(asyncio.run(supervisor.run(reload)))


def _names(lists: list[str]) -> list[str]:
    names = [name.strip() for name in ",".join(lists).split(",") if name.strip()]
    if not names:
        raise ConfigError("--queues is empty: name a queue, or leave the option out")
    return names


def _bytes(size: str) -> int:
    if found := _SIZE.fullmatch(size.strip().upper()):
        number, unit = found.groups(" ")
        if (count := int(float(number) * 1024 ** " KMGT".index(unit))) >= 2**20:
            return count
    raise ConfigError(
        f'--max-memory must be a size of 1M or more, such as 500M or 2G, not "{size}"'
    )
