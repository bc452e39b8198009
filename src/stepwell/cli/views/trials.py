"""How a trial's progress and report look."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from stepwell.cli.views import layout, terminal
from stepwell.cli.views.conversations import call_text
from stepwell.cli.views.progress import progress_bar
from stepwell.runtime.wording import counted

if TYPE_CHECKING:
    from stepwell.agents import Figures, Message, TrialReport, TrialTurn

SHOWN = 10
_SECONDS_BETWEEN_LINES = 5


@contextmanager
def showing_progress(first: TrialReport) -> Iterator[Callable[[TrialReport], None]]:
    """Yields a function that moves a bar on a terminal, and writes a line now and then to a log."""
    total = _done(first) + first.pending
    terminal.err(
        f"trial {first.id}: {first.candidate} on {counted(total, 'turn')} of {first.agent}"
    )
    shown, due = 0, 0.0
    with progress_bar("trying", total, "turns") as advance:

        def show(report: TrialReport) -> None:
            nonlocal shown, due
            advance(_done(report) - shown)
            shown = _done(report)
            if time.monotonic() >= due and not (sys.stderr and sys.stderr.isatty()):
                due = time.monotonic() + _SECONDS_BETWEEN_LINES
                terminal.err(f"{shown:,} of {total:,} done: {_counts(report)}")

        yield show


def print_report(report: TrialReport, different: Sequence[TrialTurn]) -> None:
    from stepwell.agents.trials.comparison import IN_WORDS

    compared = report.same + report.different
    spent = "" if report.spent.dollars is None else f"${report.spent.dollars:,.6f} for "
    facts = {
        "turns": f"{report.turns:,} tried: {_counts(report)}",
        "different": "\n".join(f"{n:,} {IN_WORDS[how]}" for how, n in report.differences.items()),
        "problems": "\n".join(
            f"{n:,} {terminal.one_line(reason, 200)}" for reason, n in report.problems.items()
        ),
        "before": compared and _figures(report.before, compared),
        "after": compared and _figures(report.after, compared),
        "spent": f"{'~' * report.is_estimate}{spent}{counted(report.spent.turns, 'call')}",
    }
    layout.print_rows(layout.labelled(facts))
    if different:
        terminal.out("")
        rows = (
            [
                each.conversation_id,
                str(each.position),
                _decision(each.stored),
                _decision(each.reply),
            ]
            for each in different
        )
        titles = ["CONVERSATION", "AT", "BEFORE", "AFTER"]
        layout.print_table(titles, rows, right=["AT"], elastic=titles[2:])
    if report.different > len(different):
        terminal.err(f"the dashboard has all {report.different:,}, at /trials/{report.id}")
    if report.uncompared:
        terminal.err(
            f"{counted(report.uncompared, 'answer')} in other words counted as the same: "
            "give --compare or --judge to check them"
        )


def _done(report: TrialReport) -> int:
    return report.turns + report.skipped


def _counts(report: TrialReport) -> str:
    counts = f"{report.same:,} same, {report.different:,} different, {report.failed:,} failed"
    return f"{counts}; {report.skipped:,} skipped" if report.skipped else counts


def _figures(figures: Figures, turns: int) -> str:
    dollars, tokens, seconds = figures.dollars, figures.tokens, figures.seconds
    return ", ".join(
        [
            "cost unknown" if dollars is None else f"${dollars:,.6f}",
            "tokens unknown" if tokens is None else counted(tokens, "token"),
            "time unknown" if seconds is None else f"{seconds / turns:,.2f} s a turn",
        ]
    )


def _decision(reply: Message | None) -> str:
    assert reply is not None
    return (
        ", ".join(call_text(each.name, each.arguments) for each in reply.tool_calls) or reply.text
    )
