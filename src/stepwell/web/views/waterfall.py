"""A run's steps as rows: bars on one time line, in percent of the run, and costs that add up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from stepwell.agents import RunInfo, StepInfo
from stepwell.runtime.shares import rounded_parts
from stepwell.web.views.batches import Batch

_THINNEST = 1.5


@dataclass(frozen=True)
class Row:
    step: StepInfo | None
    batch: Batch | None
    """With no `step`, the row stands for the members of this batch that are folded away."""
    left: float
    width: float
    seconds: float
    tokens: int | None
    cost: str | None
    is_estimate: bool


@dataclass(frozen=True)
class Waterfall:
    rows: list[Row]
    tokens: int
    cost: str | None


def waterfall(run: RunInfo, items: Sequence[StepInfo | Batch]) -> Waterfall:
    parts = list(_parts(items))
    amounts = [_dollars(steps) for _, steps in parts]
    places = 4 if all(each == round(each, 4) for each in amounts if each) else 6
    costs = rounded_parts(amounts, places)
    began, ended = run.started_at or run.created_at, run.finished_at or datetime.now(UTC)
    last = max([ended, *(step.finished_at or ended for step in run.steps)])
    whole = max((last - began).total_seconds(), 1e-6)
    rows = []
    for (batch, steps), cost in zip(parts, costs, strict=True):
        start = min(step.started_at for step in steps)
        seconds = max(*(((s.finished_at or ended) - start).total_seconds() for s in steps), 0)
        width = min(max(100 * seconds / whole, _THINNEST), 100)
        left = min(100 * (start - began).total_seconds() / whole, 100 - width)
        counts = [sum(step.tokens) for step in steps if step.tokens]
        rows.append(
            Row(
                None if batch else steps[0],
                batch,
                round(left, 2),
                round(width, 2),
                seconds,
                sum(counts) if counts else None,
                _written(cost, places),
                any(step.is_estimate for step in steps),
            )
        )
    # The run's own count lacks replies that were not kept, and children that have yet to end.
    tokens = max(run.usage.total_tokens, sum(row.tokens or 0 for row in rows))
    return Waterfall(rows, tokens, _written(run.dollars, places))


def _parts(items: Sequence[StepInfo | Batch]) -> Iterator[tuple[Batch | None, list[StepInfo]]]:
    for item in items:
        if isinstance(item, StepInfo):
            yield None, [item]
            continue
        yield from ((None, [step]) for member in item.shown for step in member.steps)
        if item.folded:
            yield item, [step for member in item.folded for step in member.steps]


def _dollars(steps: Sequence[StepInfo]) -> Decimal | None:
    known = [step.dollars for step in steps if step.dollars is not None]
    return sum(known, Decimal()) if known else None


def _written(amount: Decimal | None, places: int) -> str | None:
    return None if amount is None else f"${amount:,.{places if amount else 2}f}"
