"""`stepwell jobs` and its subcommands."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Annotated

import typer

from stepwell.cli import bulk_change, reports
from stepwell.cli.filter_flags import FilterFlags
from stepwell.cli.option_sets import (
    AppFlags,
    BeforeOption,
    JsonOption,
    LimitOption,
    with_option_sets,
)
from stepwell.cli.views import jobs as job_views
from stepwell.cli.views import terminal
from stepwell.errors import InvalidInput, NotFound
from stepwell.queue.admin.job_admin import Change
from stepwell.queue.admin.job_filter import Selection
from stepwell.queue.admin.job_info import JobInfo
from stepwell.runtime.client.jobs import Jobs
from stepwell.runtime.wording import counted

jobs = typer.Typer(
    name="jobs",
    rich_markup_mode=None,
    help="List, show, cancel, retry or delete jobs.\n\n"
    'With no command, it lists them: "stepwell jobs list --help" shows the filters.',
)

_WORDS: dict[Change, tuple[str, str]] = {
    "cancel": ("cancelled", "a job that has ended cannot be cancelled"),
    "retry": (
        "retried",
        "a job cannot be retried while it is executing, waits for other jobs, needs a job that is "
        "still failed or was deleted, or another holds its unique key; a completed one needs "
        "--state or its id",
    ),
    "delete": ("deleted", "a job cannot be deleted while a live job of its workflow needs it"),
}


@jobs.command("list")
@with_option_sets
def list_jobs(
    *,
    filters: FilterFlags,
    limit: LimitOption = 50,
    before: BeforeOption = None,
    as_json: JsonOption = False,
    app_flags: AppFlags,
) -> None:
    """List the newest jobs that match every filter."""
    found = app_flags.app().jobs.list_sync(limit=limit, before=before, **filters.filter())
    if as_json:
        terminal.out_json_list(_whole(found))
        return
    reports.listing(
        found,
        job_views.print_table,
        as_json,
        if_none="no jobs match",
        limit=limit,
        if_full=lambda last: f"for older jobs, use --before {last.id}",
    )


def _whole(found: list[JobInfo]) -> Iterator[object]:
    """Yields each job with its large values, unless the job has gone since it was listed."""
    for job in found:
        with suppress(NotFound):
            yield job.to_json()


@jobs.command()
@with_option_sets
def show(
    *,
    job_id: Annotated[int, typer.Argument(metavar="ID")],
    decrypt: Annotated[bool, typer.Option("--decrypt", help="Show encrypted values.")] = False,
    as_json: JsonOption = False,
    app_flags: AppFlags,
) -> None:
    """Show one job, with its arguments, result and errors."""
    app = app_flags.app()
    info = app.jobs.get_sync(job_id)
    if decrypt:
        info = app.encryption.decrypt(info)
    if as_json:
        terminal.out_json(info.to_json())
    else:
        job_views.print_details(info)


@jobs.command()
@with_option_sets
def count(*, filters: FilterFlags, as_json: JsonOption = False, app_flags: AppFlags) -> None:
    """Count the jobs that match every filter."""
    total = app_flags.app().jobs.count_sync(**filters.filter())
    terminal.out_json({"count": total} if as_json else total)


def _changing(how: Change) -> Callable[..., None]:
    done, refusal = _WORDS[how]

    @with_option_sets
    def change(
        *,
        ids: Annotated[list[int] | None, typer.Argument(metavar="ID", help="Any number.")] = None,
        filters: FilterFlags,
        everything: Annotated[bool, typer.Option("--all", help="Every job.")] = False,
        yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
        as_json: JsonOption = False,
        app_flags: AppFlags,
    ) -> None:
        chosen = filters.filter()
        named = sorted({*(ids or ()), *(filters.id or ())})
        chosen["ids"] = named or None
        if Selection(chosen).is_everything != everything:
            raise InvalidInput(
                "--all means every job: leave it out, or the ids and filters"
                if everything
                else f"say which jobs to {how}: give ids, a filter such as --state, or --all"
            )
        app = app_flags.app()
        client = app.jobs
        _require_all(client, named)
        if named or yes or not bulk_change.can_ask():
            changed: int = getattr(client, f"{how}_many_sync")(everything=everything, **chosen)
        else:
            changed = bulk_change.change_if_confirmed(app, how, chosen)
        obstacle = None
        if not changed:
            cause = refusal if client.count_sync(**chosen) else "no jobs match"
            obstacle = f"nothing was {done}: {cause}"
        share = f"{changed:,} of " if changed < len(named) else ""
        sentence = f"{done} {share}{counted(len(named) or changed, 'job')}"
        reports.change({done: changed}, sentence, as_json, obstacle=obstacle)

    return change


def _require_all(client: Jobs, ids: list[int]) -> None:
    """Raises NotFound for a mistyped id, before the command has changed anything."""
    if ids and client.count_sync(ids=ids) < len(ids):
        for job_id in ids:
            if not client.count_sync(ids=[job_id]):
                client.get_sync(job_id)


jobs.command("cancel", help="End jobs now, and interrupt those that run.")(_changing("cancel"))
jobs.command(
    "retry",
    help="Make jobs due now, also those that have ended.\n\n"
    "--state discarded replays the dead letters. Completed jobs run again only if an ID or "
    "--state names them.",
)(_changing("retry"))
jobs.command("delete", help="Remove jobs, also from history.")(_changing("delete"))
