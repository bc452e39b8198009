"""One run's spans, drawn as a tree."""

from collections.abc import Callable, Iterator

from rich.table import Table
from rich.text import Text

from stepwell.cli.views.terminal import one_line
from stepwell.telemetry import names
from stepwell.testing.collector import CollectedSpan

Branch = tuple[str, CollectedSpan]


def span_tree(spans: list[CollectedSpan], run_id: str, label_of: Callable[[str], str]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right", style="dim", no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column()
    for root in spans:
        if root.parent_id is None and root.attributes.get(names.RUN_ID) == run_id:
            for guide, span in [("", root), *_descendants(root, spans, "")]:
                style = "red" if span.failed else ""
                table.add_row(
                    f"{(span.start - root.start) / 1e9:.2f} s",
                    Text.assemble((guide, "dim"), (one_line(span.name, 28), style)),
                    Text(one_line(_details(span, label_of)), style or "dim"),
                )
    return table


def _descendants(
    parent: CollectedSpan, spans: list[CollectedSpan], indent: str
) -> Iterator[Branch]:
    children = [span for span in spans if span.parent_id == parent.span_id]
    children.sort(key=lambda span: span.start)
    for child in children:
        fork, stem = ("└─ ", "   ") if child is children[-1] else ("├─ ", "│  ")
        yield indent + fork, child
        yield from _descendants(child, spans, indent + stem)


def _details(span: CollectedSpan, label_of: Callable[[str], str]) -> str:
    given = span.attributes
    if names.OUTCOME in given:
        node = label_of(given[names.CLIENT_ID])
        if given[names.OUTCOME] == "rescued":
            return f"rescued by {node}"
        again = f", attempt {given[names.ATTEMPT]}" if given[names.ATTEMPT] > 1 else ""
        ending = f", {given[names.OUTCOME]}" if span.failed else ""
        return f"on {node}{again}{ending}"
    if names.WAIT_REASON in given:
        return f"for {(span.end - span.start) / 1e9:.2f} s"
    if names.INPUT_TOKENS in given:
        return f"{given[names.INPUT_TOKENS]} tokens in, {given.get(names.OUTPUT_TOKENS, 0)} out"
    if names.RUN_STATE in given:
        return f"{given[names.RUN_STATE]} in {given[names.RUN_DURATION]:.1f} s"
    return ""
