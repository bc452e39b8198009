"""The geometry of a chart, which a template draws as SVG in a box of 100 by 100."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby

from stepwell.runtime.wording import rough


@dataclass(frozen=True)
class Series:
    label: str
    tone: str
    values: Sequence[float | None]


class Chart:
    """A chart whose series are stacked as bars, or else drawn over each other as lines."""

    def __init__(
        self,
        moments: Sequence[datetime],
        series: Sequence[Series],
        show: Callable[[float | None], str],
        *,
        bars: bool = False,
    ) -> None:
        self.series = series
        self.bars = bars
        self.step = 100 / len(moments)
        self._moments = moments
        self._show = show
        self._columns = list(zip(*(each.values for each in series), strict=True))
        combine = sum if bars else max
        peak = max(combine([value or 0 for value in column]) for column in self._columns)
        self.is_empty = not peak if bars else all(set(each) == {None} for each in self._columns)
        self._top = _round_up(peak)
        self.levels = [show(self._top), show(self._top / 2), "0"]
        seconds = (moments[1] - moments[0]).total_seconds() * len(moments)
        self.since = f"{rough(seconds)} ago"

    def tips(self) -> list[str]:
        return [
            f"{moment.astimezone(UTC):%b %d, %H:%M:%S} UTC"
            + "".join(f"\n{each.label}: {self._show(each.values[at])}" for each in self.series)
            for at, moment in enumerate(self._moments)
        ]

    def outline(self, index: int) -> str:
        """Returns the SVG path of one series' bars, or of the area under its line."""
        if not self.bars:
            return "".join(f"M{run[0][0]},100L{_join(run)}V100Z" for run in self._runs(index))
        return "".join(
            f"M{(at + 0.12) * self.step:.2f},{self._y(sum(filter(None, column[:index])))}"
            f"v-{max(100 * value / self._top, 0.8):.2f}h{0.76 * self.step:.2f}"
            f"v{max(100 * value / self._top, 0.8):.2f}Z"
            for at, column in enumerate(self._columns)
            if (value := column[index])
        )

    def line(self, index: int) -> str:
        return "".join(f"M{_join(run)}" for run in self._runs(index))

    def _runs(self, index: int) -> list[list[tuple[float, float]]]:
        """Splits a series into segments at the points where nothing was measured.

        Each segment is extended by half a step at both ends, so that a single point is visible.
        """
        runs = []
        numbered = enumerate(self.series[index].values)
        for measured, group in groupby(numbered, key=lambda pair: pair[1] is not None):
            if measured:
                points = [(at + 0.5, self._y(value or 0)) for at, value in group]
                (first, left), (last, right) = points[0], points[-1]
                points = [(first - 0.5, left), *points, (last + 0.5, right)]
                runs.append([(round(at * self.step, 2), y) for at, y in points])
        return runs

    def _y(self, value: float) -> float:
        return round(100 - 100 * value / self._top, 2)


def _join(points: list[tuple[float, float]]) -> str:
    return "L".join(f"{x},{y}" for x, y in points)


def _round_up(peak: float) -> float:
    """Rounds up to a number whose half is also round, since the axis labels both."""
    if peak <= 0:
        return 2
    power = 10.0 ** math.floor(math.log10(peak))
    return next(step * power for step in (2, 4, 6, 8, 10, 20) if step * power >= peak)
