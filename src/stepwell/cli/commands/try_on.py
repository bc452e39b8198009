"""`stepwell try`."""

from __future__ import annotations

import asyncio
import re
import signal
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepwell.cli import times
from stepwell.cli.agent_target import load_agent
from stepwell.cli.database import DatabaseFlags, SchemaOption, UrlOption
from stepwell.cli.loading import load
from stepwell.cli.option_sets import JsonOption, PartitionOption
from stepwell.cli.views import terminal, trials
from stepwell.errors import InvalidInput, StepwellError
from stepwell.telemetry.export import exporting

if TYPE_CHECKING:
    from stepwell.agents import Trial, TrialReport

_THRESHOLD = re.compile(r"\d{1,9}|(100|\d\d?(\.\d{1,9})?)%", re.ASCII)
_LOOK_EVERY = 0.5


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


def try_on(
    target: Annotated[str, typer.Argument(metavar="MODULE:AGENT", help="The candidate.")],
    on: Annotated[str | None, _option("NAME", "Whose turns; by default the candidate's.")] = None,
    since: Annotated[str | None, _option("TIME", "Like 2030-01-01 (UTC), or 1d ago.")] = None,
    until: Annotated[str | None, _option("TIME", "Likewise. Only earlier turns count.")] = None,
    partition: PartitionOption = None,
    limit: Annotated[int | None, _option("N", "The most turns to try; 100 by default.")] = None,
    dollars: Annotated[float | None, _option("N", "The trial's budget in dollars.")] = None,
    tokens: Annotated[int | None, _option("N", "The trial's budget in tokens.")] = None,
    concurrency: Annotated[int | None, _option("N", "Turns at once; 10 by default.")] = None,
    compare: Annotated[
        str | None, _option("MODULE:FUNCTION", "A function that says if two answers agree.")
    ] = None,
    judge: Annotated[str | None, _option("MODEL", "A model that does, as openai:NAME.")] = None,
    max_different: Annotated[
        str | None, _option("N|N%", "Exit with 1 if more turns than this are not the same.")
    ] = None,
    resume: Annotated[str | None, _option("ID", "Go on with this trial, or report it.")] = None,
    timeout: Annotated[str | None, _option("TIME", "Cancel and fail after, say, 10m.")] = None,
    as_json: JsonOption = False,
    url: UrlOption = None,
    schema: SchemaOption = None,
) -> None:
    """Try an agent's instructions, model and tool schemas on stored turns.

    No tool runs, and no conversation changes. Ctrl-C cancels the trial.
    """
    from stepwell.agents import Budget

    if max_different is not None and not _THRESHOLD.fullmatch(max_different):
        raise InvalidInput(f"--max-different must be like 3 or 2.5%, not {max_different!r:.60}")
    if compare is not None and judge is not None:
        raise InvalidInput("give --compare or --judge, not both")
    seconds = None if timeout is None else times.duration("--timeout", timeout)
    has_budget = (dollars, tokens) != (None, None)
    chosen: dict[str, Any] = {
        "agent": on,
        "since": since and times.day_moment_or_age("--since", since),
        "until": until and times.day_moment_or_age("--until", until),
        "partition": partition,
        "limit": limit,
        "budget": Budget(dollars=dollars, tokens=tokens) if has_budget else None,
        "concurrency": concurrency,
    }
    given = {name: value for name, value in chosen.items() if value is not None}
    if resume is not None and given:
        raise InvalidInput("--resume keeps the trial's sample and budget: leave those options out")
    candidate = load_agent(target, DatabaseFlags(url, schema))
    comparer: Any = judge if compare is None else load(compare, Callable)  # type: ignore[arg-type]
    with exporting():
        if resume is None:
            trial = candidate.try_on_sync(compare=comparer, **given)
        else:
            trial = candidate.trial(resume, compare=comparer)
        report, cut_short = asyncio.run(_follow(trial, candidate.name, seconds))
    if as_json:
        terminal.out_json(report)
    else:
        trials.print_report(report, trial.turns_sync("different", limit=trials.SHOWN))
    if cut_short:
        raise StepwellError(cut_short)
    _require_passed(report, max_different)


async def _follow(
    trial: Trial, candidate: str, seconds: float | None
) -> tuple[TrialReport, str | None]:
    """Returns the report, and why the trial was cancelled if it was. It leaves no job behind."""
    from stepwell.agents.trials.trial import obstacle_to

    if (first := await trial.progress()).candidate != candidate:
        raise InvalidInput(f"trial {trial.id} is of {first.candidate}, not of {candidate}")
    if first.pending and (obstacle := await obstacle_to(trial)):
        raise InvalidInput(f"trial {trial.id} cannot go on: {obstacle}")
    reporting = asyncio.create_task(trial.report(seconds))
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, reporting.cancel)
    with trials.showing_progress(first) as show:
        while not (await asyncio.wait([reporting], timeout=_LOOK_EVERY))[0]:
            if reporting.cancelling():  # Its node would otherwise wait for the calls under way.
                await trial.cancel()
            with suppress(StepwellError):  # The report waits out an outage.
                show(await trial.progress())
    try:
        return reporting.result(), None
    except (asyncio.CancelledError, TimeoutError) as error:
        await trial.cancel()
        return await trial.progress(), f"{str(error) or 'interrupted'}; the rest is cancelled"


def _require_passed(report: TrialReport, threshold: str | None) -> None:
    """A skipped turn counts against the threshold, or a spent budget would pass any candidate."""
    if not report.same + report.different:
        raise StepwellError("no turn could be compared")
    if threshold is None:
        return
    sampled, most = report.turns + report.skipped, Decimal(threshold.removesuffix("%"))
    if threshold.endswith("%"):
        most = most * sampled / 100
    if (others := sampled - report.same) > most:
        what = "differ, failed or were skipped" if report.skipped else "differ or failed"
        raise StepwellError(f"{others:,} of {sampled:,} turns {what}, which is over {threshold}")
