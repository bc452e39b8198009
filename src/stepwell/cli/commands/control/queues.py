"""`stepwell queues` and its subcommands."""

import difflib
from typing import Annotated, Any

import typer

from stepwell.cli import reports
from stepwell.cli.failures import complain
from stepwell.cli.option_sets import AppFlags, JsonOption, with_option_sets
from stepwell.cli.views import queues as queue_views
from stepwell.cli.views import terminal
from stepwell.errors import InvalidInput
from stepwell.queue.admin import queue_admin
from stepwell.queue.limits.queue_limits import NAMES
from stepwell.queue.limits.rates import Rate
from stepwell.runtime.app import App, core_of

queues = typer.Typer(
    name="queues",
    rich_markup_mode=None,
    help="List, pause, resume, scale or limit queues.\n\nWith no command, it lists them.",
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The queue.")]


@queues.command("list")
@with_option_sets
def list_queues(*, as_json: JsonOption = False, app_flags: AppFlags) -> None:
    """List each queue that has jobs, a node or a setting."""
    found = app_flags.app().queues.list_sync()
    reports.listing(
        found, queue_views.print_table, as_json, if_none="no queue has jobs, a node or a setting"
    )


@queues.command()
@with_option_sets
def pause(*, name: Name, as_json: JsonOption = False, app_flags: AppFlags) -> None:
    """Start no more of a queue's jobs, on any node."""
    app = app_flags.app()
    app.queues.pause_sync(name)
    _report(app, name, {"paused": True}, "is paused", as_json)


@queues.command()
@with_option_sets
def resume(*, name: Name, as_json: JsonOption = False, app_flags: AppFlags) -> None:
    """Undo a pause."""
    app = app_flags.app()
    app.queues.resume_sync(name)
    _report(app, name, {"paused": False}, "is not paused", as_json)


@queues.command()
@with_option_sets
def scale(
    *,
    name: Name,
    limit: Annotated[
        int | None, typer.Argument(metavar="LIMIT", help="Jobs at once on each node.")
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Go back to each node's own.")] = False,
    as_json: JsonOption = False,
    app_flags: AppFlags,
) -> None:
    """Set how many of a queue's jobs each node runs at once."""
    if reset == (limit is not None):
        raise InvalidInput("give either LIMIT or --reset")
    app = app_flags.app()
    app.queues.scale_sync(name, limit)
    outcome = "has each node's own limit" if reset else f"has a limit of {limit:,} on each node"
    _report(app, name, {"limit": limit}, outcome, as_json)


@queues.command("limit")
@with_option_sets
def set_limits(
    *,
    name: Name,
    global_limit: Annotated[
        str | None, typer.Option(metavar="N", help="Jobs at once, on all nodes together.")
    ] = None,
    rate: Annotated[
        str | None, typer.Option(metavar="N/PERIOD", help="Weight to start, as in 100/60s.")
    ] = None,
    partition_limit: Annotated[
        str | None, typer.Option(metavar="N", help="Jobs at once in each partition.")
    ] = None,
    partition_rate: Annotated[
        str | None, typer.Option(metavar="N/PERIOD", help="Weight to start in each partition.")
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Go back to what nodes declare.")] = False,
    as_json: JsonOption = False,
    app_flags: AppFlags,
) -> None:
    """Set a queue's limits across all nodes. The value "none" lifts one."""
    given = zip(NAMES, (global_limit, rate, partition_limit, partition_rate), strict=True)
    changes = {limit: _parse(limit, text) for limit, text in given if text is not None}
    if reset == bool(changes):
        raise InvalidInput("give either some limits, such as --global-limit 10, or --reset")
    app = app_flags.app()
    if reset:
        app.queues.reset_limits_sync(name)
    else:
        app.queues.set_limits_sync(name, **changes)
    limits = core_of(app).database.run_sync(queue_admin.limits_of(name))
    _report(app, name, {"limits": limits}, queue_views.in_words(limits), as_json)


def _parse(limit: str, text: str) -> Any:
    if text == "none":
        return None
    if limit.endswith("rate"):
        return Rate.parse(text)
    # Text that is not a number is passed on, for the app to refuse.
    return int(text) if text.isdecimal() and len(text) < 20 else text


def _report(app: App, name: str, setting: dict[str, object], outcome: str, as_json: bool) -> None:
    if as_json:
        terminal.out_json({"name": name, **setting})
    else:
        terminal.out(f'queue "{name}" {outcome}')
    in_use = [
        each.name for each in app.queues.list_sync() if each.nodes or any(each.counts.values())
    ]
    if name not in in_use:
        close = difflib.get_close_matches(name, in_use, n=1)
        advice = f'did you mean "{close[0]}"?' if close else "check the name"
        complain(f'warning: no node serves "{name}" and it has no jobs: {advice}')
