"""How the demo looks. Text goes through `Text`, which has no markup."""

from collections.abc import Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stepwell.cli.demo import shop
from stepwell.cli.demo.checks import DemoCheck
from stepwell.cli.demo.crash import CrashReport, Kill
from stepwell.cli.demo.span_tree import span_tree
from stepwell.cli.demo.workers import WorkerProcess
from stepwell.cli.views.terminal import one_line
from stepwell.runtime.wording import counted
from stepwell.testing.collector import CollectedSpan


class Screen:
    def __init__(self) -> None:
        self._console = Console(markup=False, emoji=False, highlight=False)
        self._workers: Sequence[WorkerProcess] = ()

    def title(self) -> None:
        self._print(
            Text.assemble(("stepwell demo", "bold"), ": conversations that survive a crash\n")
        )

    def setting(self, version: int, model: str | None, workers: Sequence[WorkerProcess]) -> None:
        self._workers = workers
        processes = " and ".join(f"{each.label} (pid {each.process.pid})" for each in workers)
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim")
        table.add_row("database", f"PostgreSQL {version // 10_000}, embedded and temporary")
        table.add_row("model", one_line(model or "scripted, not a real one, served over loopback"))
        table.add_row("workers", f"{processes}, with a lease of {shop.LEASE} s")
        self._show(table)

    def started(self) -> None:
        self._heading("Crash")
        self._show(f"{len(shop.QUESTIONS)} conversations begin. Each turn and tool call is a job.")

    def killed(self, kill: Kill) -> None:
        calls = counted(kill.calls_held, "tool call")
        command = f"kill -9 {kill.worker.process.pid}"
        story = f": worker {kill.worker.label} dies inside {calls}, before the commit."
        self._show(Text.assemble((command, "bold red"), story))

    def recovery(self, kill: Kill, report: CrashReport) -> None:
        self._heading("Recovery")
        for rescue in report.rescues:
            seconds = (rescue.restarted_at - kill.at).total_seconds()
            self._show(
                f"job {rescue.job_id:<2} {rescue.worker}  rescued, and run by worker "
                f"{self._label_of(rescue.node)} {seconds:.1f} s after the kill"
            )

    def answers(self, report: CrashReport) -> None:
        self._heading("Answers")
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim", no_wrap=True)
        for answered in report.answers:
            style = "" if isinstance(answered.answer, str) else "yellow"
            table.add_row(answered.question, Text(one_line(str(answered.answer), 160), style))
        self._show(table)

    def trace(self, spans: list[CollectedSpan], report: CrashReport) -> None:
        rescued = {rescue.run_id for rescue in report.rescues}
        shown = max(report.answers, key=lambda answered: answered.run_id in rescued)
        self._heading(f'Trace of "{shown.question}"')
        self._show(span_tree(spans, shown.run_id, self._label_of))

    def checks(self, checks: list[DemoCheck]) -> None:
        self._heading("Checks")
        for holds, claim in checks:
            self._show(Text.assemble(("ok  ", "green") if holds else ("FAILED  ", "red"), claim))

    def _label_of(self, node: str) -> str:
        return next((worker.label for worker in self._workers if worker.is_node(node)), "?")

    def _heading(self, text: str) -> None:
        self._print(Text(f"\n{text}", "bold cyan"))

    def _show(self, content: RenderableType) -> None:
        self._print(Padding.indent(content, 2))

    def _print(self, content: RenderableType) -> None:
        with self._console.capture() as captured:
            self._console.print(content)
        # Tables pad their last column, which would show in a file or a narrowed window.
        print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)
