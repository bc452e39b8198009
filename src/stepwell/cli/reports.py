"""How a command reports a listing or a change, as text or as JSON."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from stepwell.cli.failures import NothingChanged
from stepwell.cli.views import terminal

T = TypeVar("T")


def listing(
    found: Sequence[T],
    print_table: Callable[[Sequence[T]], None],
    as_json: bool,
    *,
    if_none: str,
    limit: int | None = None,
    if_full: Callable[[T], str] = lambda last: "there may be more: raise --limit",
) -> None:
    """Prints a listing. Remarks go to stderr, so that a pipe gets only the table."""
    if as_json:
        terminal.out_json(found)
    elif not found:
        terminal.err(if_none)
    else:
        print_table(found)
        if len(found) == limit:
            terminal.err(if_full(found[-1]))


def change(summary: object, sentence: str, as_json: bool, *, obstacle: str | None) -> None:
    """`obstacle` says why nothing changed, if nothing did. The JSON is printed even then."""
    if as_json:
        terminal.out_json(summary)
    if obstacle is not None:
        raise NothingChanged(obstacle)
    if not as_json:
        terminal.out(sentence)
