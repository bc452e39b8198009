"""`stepwell sequences` and its subcommands."""

from collections.abc import Sequence
from typing import Annotated

import typer

from stepwell.cli import reports
from stepwell.cli.option_sets import AppFlags, JsonOption, LimitOption, with_option_sets
from stepwell.cli.views import layout
from stepwell.queue.flows.sequences import HaltedSequence

sequences = typer.Typer(
    name="sequences",
    rich_markup_mode=None,
    help="List or resume halted sequences.\n\nWith no command, it lists them.",
)


@sequences.command("list")
@with_option_sets
def list_halted(
    *,
    limit: LimitOption = 100,
    as_json: JsonOption = False,
    app_flags: AppFlags,
) -> None:
    """List the halted sequences, each with the discarded job that holds it up."""
    found = app_flags.app().sequences.halted_sync(limit=limit)
    reports.listing(found, _print_table, as_json, if_none="no sequence is halted", limit=limit)


@sequences.command()
@with_option_sets
def resume(
    *,
    key: Annotated[str, typer.Argument(metavar="KEY")],
    as_json: JsonOption = False,
    app_flags: AppFlags,
) -> None:
    """Go on without the job that halted a sequence. To run it again, use "jobs retry"."""
    resumed = app_flags.app().sequences.resume_sync(key)
    obstacle = None if resumed else f'nothing was resumed: no halted sequence has the key "{key}"'
    reports.change({"resumed": resumed}, f'sequence "{key}" goes on', as_json, obstacle=obstacle)


def _print_table(halted: Sequence[HaltedSequence]) -> None:
    rows = [[str(each.job_id), f"{each.waiting:,}", each.key] for each in halted]
    layout.print_table(["JOB", "WAITING", "KEY"], rows, right=["JOB", "WAITING"], elastic=["KEY"])
