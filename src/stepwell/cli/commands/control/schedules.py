"""`stepwell schedules` and its subcommands."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, cast

import typer

from stepwell.cli import reports, times
from stepwell.cli.enqueueing.job_flags import JobFlags
from stepwell.cli.enqueueing.job_records import JobRecords
from stepwell.cli.loading import load_workers
from stepwell.cli.option_sets import AppFlags, JsonOption, LimitOption, with_option_sets
from stepwell.cli.strict_json import object_argument
from stepwell.cli.views import schedules as schedule_views
from stepwell.cli.views import terminal
from stepwell.errors import InvalidInput, NotFound
from stepwell.queue.cron.cron_entries import Missed
from stepwell.queue.cron.schedule_info import ScheduleInfo
from stepwell.runtime.app import App, core_of
from stepwell.runtime.client.search import summaries

schedules = typer.Typer(
    name="schedules",
    rich_markup_mode=None,
    help="List, show, set, pause, resume or delete schedules, and cron entries in code.\n\n"
    "With no command, it lists them.",
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The schedule.")]


@schedules.command("list")
@with_option_sets
def list_schedules(
    *,
    prefix: Annotated[str, typer.Option(metavar="TEXT", help="Names that begin with this.")] = "",
    paused: Annotated[bool, typer.Option("--paused", help="Only paused ones.")] = False,
    failing: Annotated[bool, typer.Option("--failing", help="Only failing ones.")] = False,
    in_code: Annotated[bool, typer.Option("--in-code", help="Only those of app.cron.")] = False,
    limit: LimitOption = 50,
    after: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only later names: the next page.")
    ] = None,
    as_json: JsonOption = False,
    app_flags: AppFlags,
) -> None:
    """List schedules in the order of their names."""
    app = app_flags.app()
    found = app.schedules.list_sync(
        prefix=prefix,
        paused=paused or None,
        failing=failing or None,
        in_code=in_code or None,
        after=after,
        limit=limit,
    )
    reports.listing(
        found,
        lambda page: schedule_views.print_table(page, _last_jobs(app, page)),
        as_json,
        if_none="no schedules match",
        limit=limit,
        if_full=lambda last: f"for more schedules, use --after {shlex.quote(last.name)}",
    )


@schedules.command()
@with_option_sets
def show(
    *,
    name: Name,
    decrypt: Annotated[bool, typer.Option("--decrypt", help="Show encrypted arguments.")] = False,
    as_json: JsonOption = False,
    app_flags: AppFlags,
) -> None:
    """Show one schedule, with its ticks and its job."""
    app = app_flags.app()
    info = app.schedules.get_sync(name)
    if decrypt and info.args is not None:
        opened = core_of(app).keyring.decrypt_arguments(json.dumps(info.args))
        info = replace(info, args=json.loads(opened))
    if as_json:
        terminal.out_json(info)
    else:
        schedule_views.print_details(info, _last_jobs(app, [info]))


@schedules.command("set")
@with_option_sets
def set_schedule(
    *,
    name: Name,
    expression: Annotated[
        str, typer.Argument(metavar="EXPRESSION", help='In quotes, such as "0 9 * * *".')
    ],
    worker: Annotated[str, typer.Argument(metavar="WORKER", help="The worker's name.")],
    args: Annotated[
        str | None, typer.Argument(metavar="ARGS_JSON", help="Its arguments, as an object.")
    ] = None,
    zone: Annotated[str, typer.Option(metavar="NAME", help="Such as Europe/Paris.")] = "UTC",
    missed: Annotated[
        str, typer.Option(metavar="RULE", help="For missed ticks: latest, backfill or skip.")
    ] = "latest",
    backfill: Annotated[
        int | None, typer.Option(metavar="N", help="How many missed ticks to backfill.")
    ] = None,
    tolerance: Annotated[
        str, typer.Option(metavar="DURATION", help="With skip, how late a tick may fire.")
    ] = "15s",
    flags: JobFlags,
    as_json: JsonOption = False,
    app_flags: AppFlags,
) -> None:
    """Create or replace a schedule, which enqueues a job at each tick.

    The job gets its worker's own options. With --app, its name and arguments are checked too.
    """
    if worker.lstrip().startswith("{"):
        raise InvalidInput(
            "a word is missing: write schedules set NAME EXPRESSION WORKER ARGS_JSON"
        )
    app = app_flags.app()
    workers = None if app_flags.target is None else load_workers(app, app_flags.target)
    given = None if args is None else object_argument("ARGS_JSON", args)
    info = app.schedules.set_sync(
        name,
        expression,
        JobRecords(workers, worker, flags.options()).job(worker, given),
        zone=zone,
        missed=cast(Missed, missed),  # The app checks it.
        backfill=backfill,
        tolerance=times.duration("tolerance", tolerance),
    )
    _report(info, as_json)


@schedules.command()
@with_option_sets
def pause(*, name: Name, as_json: JsonOption = False, app_flags: AppFlags) -> None:
    """Enqueue no more of a schedule's jobs."""
    _report(app_flags.app().schedules.pause_sync(name), as_json)


@schedules.command()
@with_option_sets
def resume(*, name: Name, as_json: JsonOption = False, app_flags: AppFlags) -> None:
    """Undo a pause. The ticks that passed during it get no job."""
    _report(app_flags.app().schedules.resume_sync(name), as_json)


@schedules.command()
@with_option_sets
def delete(*, name: Name, as_json: JsonOption = False, app_flags: AppFlags) -> None:
    """Delete a schedule. The jobs that it has enqueued stay."""
    if not app_flags.app().schedules.delete_sync(name):
        raise NotFound(f'there is no schedule "{name}"')
    reports.change({"deleted": 1}, f'deleted the schedule "{name}"', as_json, obstacle=None)


def _last_jobs(app: App, page: Sequence[ScheduleInfo]) -> schedule_views.LastJobs:
    ids = [each.last_job_id for each in page if each.last_job_id]
    return {job.id: job for job in core_of(app).database.run_sync(summaries(ids))}


def _report(info: ScheduleInfo, as_json: bool) -> None:
    next_tick = schedule_views.tick(info.next_at, info.zone)
    outcome = "is paused" if info.paused else f"has its next tick on {next_tick}"
    reports.change(info, f'schedule "{info.name}" {outcome}', as_json, obstacle=None)
