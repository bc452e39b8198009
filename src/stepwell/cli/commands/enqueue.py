"""`stepwell enqueue`."""

import io
import sys
from pathlib import Path
from typing import Annotated, cast

import typer

from stepwell.cli import reports
from stepwell.cli.enqueueing import json_lines
from stepwell.cli.enqueueing.bulk import enqueue_all
from stepwell.cli.enqueueing.job_flags import JobFlags
from stepwell.cli.enqueueing.job_records import JobRecords
from stepwell.cli.loading import load_workers
from stepwell.cli.option_sets import AppFlags, JsonOption, with_option_sets
from stepwell.cli.strict_json import object_argument
from stepwell.cli.views import terminal
from stepwell.errors import InvalidInput
from stepwell.queue.jobs.new_job import NewJob
from stepwell.runtime.app import App
from stepwell.runtime.wording import counted


@with_option_sets
def enqueue(
    *,
    worker: Annotated[
        str | None, typer.Argument(metavar="WORKER", help="The worker's name.")
    ] = None,
    args: Annotated[
        str | None, typer.Argument(metavar="ARGS_JSON", help="Its arguments, as an object.")
    ] = None,
    file: Annotated[
        str | None,
        typer.Option("--file", "-f", metavar="PATH", help="JSON Lines; - is standard input."),
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Start at a time like 2030-01-31T09:00Z.")
    ] = None,
    flags: JobFlags,
    as_json: JsonOption = False,
    app_flags: AppFlags,
) -> None:
    """Enqueue a job, or all the jobs of a file.

    Each line of a file is {"worker": ..., "args": {...}, OPTION: ...}, or, with WORKER, just
    the arguments. Flags are defaults for the lines. If one line is bad, none is enqueued.

    A job gets its worker's own options. With --app, names and arguments are checked too.
    """
    if file is not None and args is not None:
        raise InvalidInput("give ARGS_JSON or --file, not both")
    if file is None and worker is None:
        raise InvalidInput('name a worker, or give --file: see "stepwell enqueue --help"')
    if worker is not None and (worker.endswith((".jsonl", ".ndjson")) or worker == "-"):
        raise InvalidInput(f'"{worker}" looks like a file, not a worker: write --file {worker}')
    if worker is not None and worker.lstrip().startswith("{"):
        raise InvalidInput("the worker's name comes first: write enqueue WORKER ARGS_JSON")
    app = app_flags.app()
    workers = None if app_flags.target is None else load_workers(app, app_flags.target)
    records = JobRecords(workers, worker, flags.options() | {"at": at})
    if file is not None:
        _enqueue_file(app, file, records, as_json)
    elif worker is not None:
        given = None if args is None else object_argument("ARGS_JSON", args)
        _enqueue_one(app, records.job(worker, given), as_json)


def _enqueue_one(app: App, job: NewJob, as_json: bool) -> None:
    ref = app.enqueue_sync(job)
    if as_json:
        terminal.out_json(ref)
        return
    terminal.out(str(ref.id))
    if ref.duplicate:
        terminal.err(f"job {ref.id} already holds this unique key, so no job was added")


def _enqueue_file(app: App, file: str, records: JobRecords, as_json: bool) -> None:
    try:
        with _open(file) as source:
            tally = enqueue_all(app, json_lines.read(source, records.job_of_line))
    except InvalidInput as error:
        raise InvalidInput(f"{error} (nothing was enqueued)") from error
    sentence = f"enqueued {counted(tally.enqueued, 'job')}"
    if tally.duplicates:
        sentence += f" and found {counted(tally.duplicates, 'duplicate')}"
    is_empty = not (tally.enqueued or tally.duplicates)
    obstacle = "nothing was enqueued: the input is empty" if is_empty else None
    reports.change(tally, sentence, as_json, obstacle=obstacle)


def _open(file: str) -> io.BufferedReader:
    if file == "-":
        if sys.stdin is None:
            raise InvalidInput("standard input is closed")
        return cast("io.BufferedReader", sys.stdin.buffer)
    try:
        return Path(file).open("rb")
    except OSError as error:
        raise InvalidInput(f'cannot read "{file}": {error.strerror}') from None
