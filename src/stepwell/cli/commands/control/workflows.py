"""`stepwell workflows` and its subcommands."""

from dataclasses import asdict
from typing import Annotated, cast, get_args

import typer

from stepwell.cli import reports
from stepwell.cli.option_sets import (
    AppFlags,
    BeforeOption,
    JsonOption,
    LimitOption,
    with_option_sets,
)
from stepwell.cli.views import terminal
from stepwell.cli.views import workflows as workflow_views
from stepwell.queue.flows.workflows import WorkflowState
from stepwell.runtime.wording import counted

workflows = typer.Typer(
    name="workflows",
    rich_markup_mode=None,
    help="List, show, cancel or retry workflows and batches.\n\nWith no command, it lists them.",
)

Id = Annotated[int, typer.Argument(metavar="ID")]

_NOT_RETRIED = "it has no cancelled or discarded job, each needs a deleted job, or it has expired"


@workflows.command("list")
@with_option_sets
def list_workflows(
    *,
    state: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"One of {', '.join(get_args(WorkflowState))}."),
    ] = None,
    limit: LimitOption = 50,
    before: BeforeOption = None,
    as_json: JsonOption = False,
    app_flags: AppFlags,
) -> None:
    """List the newest workflows."""
    wanted = cast(WorkflowState | None, state)  # The app checks it.
    found = app_flags.app().workflows.list_sync(limit=limit, before=before, state=wanted)
    reports.listing(
        found,
        workflow_views.print_table,
        as_json,
        if_none="no workflows match",
        limit=limit,
        if_full=lambda last: f"for older workflows, use --before {last.id}",
    )


@workflows.command()
@with_option_sets
def show(
    *,
    workflow_id: Id,
    limit: LimitOption = 100,
    after: Annotated[
        int | None, typer.Option(metavar="JOB", help="Only higher job ids: the next page.")
    ] = None,
    as_json: JsonOption = False,
    app_flags: AppFlags,
) -> None:
    """Show one workflow, with its jobs and what each runs after."""
    client = app_flags.app().workflows
    info = client.get_sync(workflow_id)
    jobs = client.jobs_sync(workflow_id, limit=limit, after=after)
    if as_json:
        terminal.out_json({**asdict(info), "jobs": jobs})
    else:
        workflow_views.print_details(info, jobs)
    if len(jobs) == limit:
        terminal.err(f"for more jobs, use --after {jobs[-1].id}")


@workflows.command()
@with_option_sets
def cancel(*, workflow_id: Id, as_json: JsonOption = False, app_flags: AppFlags) -> None:
    """Cancel a workflow's live jobs. Its on_end callback then runs."""
    changed = app_flags.app().workflows.cancel_sync(workflow_id)
    _report("cancelled", changed, "it has no live job, other than an on_end callback", as_json)


@workflows.command()
@with_option_sets
def retry(*, workflow_id: Id, as_json: JsonOption = False, app_flags: AppFlags) -> None:
    """Run a workflow's cancelled and discarded jobs again, in their order."""
    changed = app_flags.app().workflows.retry_sync(workflow_id)
    _report("retried", changed, _NOT_RETRIED, as_json)


def _report(done: str, changed: int, refusal: str, as_json: bool) -> None:
    obstacle = None if changed else f"nothing was {done}: {refusal}"
    reports.change({done: changed}, f"{done} {counted(changed, 'job')}", as_json, obstacle=obstacle)
