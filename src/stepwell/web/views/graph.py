"""Lays out a workflow's graph. Each job goes in a column after all the jobs that it waits for."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean

from stepwell.queue.flows.workflows import WorkflowJob

WIDTH, HEIGHT = 156, 48
_GAP, _PADDING, _MARGIN = 44, 16, 24
_IN_VIEW = 480
"""Columns are centred within this height, or a tall graph would open on empty space."""

Place = tuple[int, int]
"""A job and a column: either the job's own column, or a later one that its edges pass through."""


@dataclass(frozen=True)
class Box:
    member: WorkflowJob
    x: float
    y: float


class GraphLayout:
    box_width, box_height = WIDTH, HEIGHT

    def __init__(self, members: Sequence[WorkflowJob]) -> None:
        before = _predecessors(members)
        depths: dict[int, int] = {}
        for job in TopologicalSorter(before).static_order():
            depths[job] = 1 + max((depths[each] for each in before[job]), default=-1)
        sources = _sources(before, depths)
        middles = _middles(sources, depths)
        self.boxes = [
            Box(job, _left(depths[job.id]), middles[job.id, depths[job.id]] - HEIGHT / 2)
            for job in members
        ]
        # Each edge runs on across its target column, where the target's box, if any, covers it.
        self.edges = [
            _curve(_left(place[1]), middles[source], middles[place])
            for place in sources
            for source in sources[place]
        ]
        self.width = _left(max(depths.values(), default=0)) + WIDTH + _MARGIN
        self.height = max(middles.values(), default=0) + HEIGHT / 2 + _MARGIN


def _predecessors(members: Sequence[WorkflowJob]) -> dict[int, set[int]]:
    """Maps each member to its predecessors among `members`.

    A callback waits for the whole workflow, so it follows the jobs that nothing else follows.
    """
    shown = {member.id for member in members}
    callbacks = {job.id for job in members if job.callback and job.parent_id not in shown}
    before = {job.id: set() if job.id in callbacks else shown & {*job.needs} for job in members}
    for job in members:
        if not before[job.id] and job.parent_id in shown:
            before[job.id] = {job.parent_id}
    late = set(callbacks)
    for each in TopologicalSorter(before).static_order():
        if before[each] & late:
            late.add(each)
    ends = (shown - late).difference(*(before[each] for each in shown - late))
    return before | dict.fromkeys(callbacks, ends)


def _sources(before: dict[int, set[int]], depths: dict[int, int]) -> dict[Place, set[Place]]:
    """Maps each place to the places whose edges lead to it.

    An edge takes up a place in each column that it crosses, so that no box hides it.
    """
    sources: dict[Place, set[Place]] = {place: set() for place in depths.items()}
    for job, needs in before.items():
        for need in needs:
            way = [(need, depth) for depth in range(depths[need], depths[job])]
            for source, place in pairwise([*way, (job, depths[job])]):
                sources.setdefault(place, set()).add(source)
    return sources


def _middles(sources: dict[Place, set[Place]], depths: dict[int, int]) -> dict[Place, float]:
    """Returns the vertical centre of each place.

    Each column is centred, and is ordered by where its edges come from, so that few edges cross.
    """
    columns: dict[int, dict[Place, int]] = defaultdict(dict)
    for job, depth in sorted(sources):
        columns[depth][job, depth] = _PADDING + (HEIGHT if depths[job] == depth else 0)
    tallest = max((sum(column.values()) for column in columns.values()), default=0)
    middles: dict[Place, float] = {}
    for _, column in sorted(columns.items()):
        top = _MARGIN + (max(min(tallest, _IN_VIEW) - sum(column.values()), 0) - _PADDING) / 2
        for place in sorted(column, key=lambda at: fmean([middles[s] for s in sources[at]] or [0])):
            middles[place] = top + column[place] / 2
            top += column[place]
    return middles


def _left(depth: int) -> int:
    return _MARGIN + depth * (WIDTH + _GAP)


def _curve(x: float, start: float, end: float) -> str:
    bend = x - _GAP / 2
    return f"M{x - _GAP},{start}C{bend},{start} {bend},{end} {x},{end}h{WIDTH}"
