"""`stepwell doctor`."""

import asyncio
from collections.abc import Iterator

import typer

from stepwell.cli.failures import FAILED
from stepwell.cli.option_sets import AppFlags, JsonOption, with_option_sets
from stepwell.cli.views import layout, terminal
from stepwell.cli.views.layout import Cell
from stepwell.runtime.doctor.examination import examine
from stepwell.runtime.doctor.report import Check


@with_option_sets
def doctor(*, as_json: JsonOption = False, app_flags: AppFlags) -> None:
    """Check the database, and say what to do about each finding.

    Exits with 1 if there is any.
    """
    checks = asyncio.run(examine(app_flags.app()))
    healthy = not any(check.findings for check in checks)
    if as_json:
        terminal.out_json({"ok": healthy, "checks": checks})
    else:
        layout.print_rows(line for check in checks for line in _lines(check))
    if not healthy:
        raise typer.Exit(FAILED)


def _lines(check: Check) -> Iterator[list[Cell]]:
    verdict = Cell("FAIL  ", "red") if check.findings else Cell("ok    ", "green")
    if check.unseen and not check.findings:
        verdict = Cell("?     ", "yellow")
    yield [verdict, Cell(f"{check.name:14}", "bold"), Cell(terminal.one_line(check.summary))]
    for finding in check.findings:
        yield [Cell(f"      - {terminal.one_line(finding.problem)}")]
        yield [Cell(f"        to fix: {terminal.one_line(finding.advice)}")]
    if check.unseen:
        yield [Cell(f"      ? {terminal.one_line(check.unseen)}")]
