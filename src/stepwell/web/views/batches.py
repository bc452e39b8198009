"""Groups a reply's tool calls and a fan-out's children, and folds away most of a large group."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from stepwell.agents import StepInfo

_MOST_IN_FULL = 12
_SHOWN_OF_MORE = 8
_BY_INTEREST = ("failed", "failing", "needs_approval", "running", "waiting", "queued", "cancelled")


@dataclass(frozen=True)
class Member:
    """A tool call with the children and model calls that it made, or a child of a fan-out."""

    steps: list[StepInfo]
    activities: Mapping[str, str]
    """What running children are doing, by their ids."""

    @property
    def position(self) -> int:
        return self.steps[0].position or 0

    @property
    def children(self) -> list[StepInfo]:
        return [step for step in self.steps if step.kind == "child"]

    @property
    def state(self) -> str:
        first = self.steps[0]
        for child in self.children:
            if child.child and child.child in self.activities:
                return self.activities[child.child]
        if first.kind == "child":
            return str(first.state)
        return "failed" if first.is_error else "completed" if first.finished_at else "running"


@dataclass(frozen=True)
class Batch:
    is_fan_out: bool
    position: int
    """That of the first call's result, or of the message that follows the fan-out."""
    shown: list[Member]
    folded: list[Member]

    @property
    def folded_states(self) -> list[tuple[str, int]]:
        return list(Counter(member.state for member in self.folded).items())


def batched(
    steps: Sequence[StepInfo], activities: Mapping[str, str], *, unfold: bool
) -> Iterator[StepInfo | Batch]:
    """The steps in order. In a large batch, the members that have failed come first."""
    for (kind, _), alike in groupby(_members(steps, activities), _batch_key):
        members = list(alike)
        if kind not in ("tool", "child"):
            yield from (member.steps[0] for member in members)
            continue
        position, count = members[0].position, len(members)
        if count > _MOST_IN_FULL:
            members.sort(key=_interest)
            count = count if unfold else _SHOWN_OF_MORE
        yield Batch(kind == "child", position, members[:count], members[count:])


def _members(steps: Sequence[StepInfo], activities: Mapping[str, str]) -> list[Member]:
    members: list[Member] = []
    for step in steps:
        last = members[-1].steps[0] if members else None
        if last and last.kind == "tool" and last.position == step.position:
            members[-1].steps.append(step)
        else:
            members.append(Member([step], activities))
    return members


def _batch_key(member: Member) -> tuple[str, int | None]:
    kind = member.steps[0].kind
    return kind, member.position if kind == "child" else None


def _interest(member: Member) -> int:
    return _BY_INTEREST.index(member.state) if member.state in _BY_INTEREST else len(_BY_INTEREST)
