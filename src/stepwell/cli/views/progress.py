"""A progress bar, on stderr if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(
    label: str, total: int | None, unit: str = "jobs"
) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar by a number. The bar is erased at the end."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda count: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeRemainingColumn

    with Progress(
        f"{label:10}",
        BarColumn(),
        "{task.completed:,.0f} " + unit,
        TimeRemainingColumn(compact=True) if total else "",
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as progress:
        task = progress.add_task(label, total=total)
        yield lambda count: progress.advance(task, count)
