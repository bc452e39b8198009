"""Rounding the parts of a sum for display."""

from collections.abc import Sequence
from decimal import ROUND_FLOOR, Decimal


def rounded_parts(parts: Sequence[Decimal | None], places: int) -> list[Decimal | None]:
    """Round each part up or down, so that together they make their rounded sum. None stays None.

    The parts that would lose the most by being rounded down are the ones that are rounded up.
    """
    unit = Decimal(1).scaleb(-places)
    known = {at: part for at, part in enumerate(parts) if part is not None}
    rounded = {at: part.quantize(unit, ROUND_FLOOR) for at, part in known.items()}
    missing = sum(known.values(), Decimal()).quantize(unit) - sum(rounded.values())
    for at in sorted(known, key=lambda at: rounded[at] - known[at])[: int(missing / unit)]:
        rounded[at] += unit
    return [rounded.get(at) for at in range(len(parts))]
