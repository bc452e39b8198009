"""A run of the planner, drawn from the seed: how it begins, what it fans out to, who cuts in."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from faultrun.workload.agent import FORMATS
from faultrun.workload.prompts import DELEGATE, Prompt

FAIL = "fail"
"""A round with this one word fails its run."""
_CLERKS_TURNS = {"clerk": [["charge", "ponder"]], "asking": [["refund", DELEGATE]]}
_PLANNERS_ROUNDS = {
    "planner": [["clerk", "errand"]],
    "failing": [[FAIL]],
    "stalled": [["errand", "endless"]],
}
_CHILDREN = {"clerk": 8, "asking": 2, "planner": 2, "failing": 1, "errand": 6, "flaky": 1}

# How a run begins, who cuts in, and what its last round has. A run with a child that never ends is
# sure to meet its intruder. In the others, the intruder races with the run's end.
KINDS = [
    ("job", None, "failing"),
    ("job", "cancel job", "stalled"),
    ("workflow", None, "planner"),
    ("job", "steer", "endless"),
    ("sequence", None, "asking"),
    ("sql", "cancel run", "endless"),
    ("workflow", None, FAIL),
    ("sql", None, "flaky"),
    ("sequence", "cancel job", "endless"),
    ("workflow", "cancel run", "stalled"),
    ("sql", "steer", "stalled"),
    ("job", "cancel child", "planner"),
    ("workflow", "cancel job", "clerk"),
    ("job", "cancel run", "asking"),
    ("sequence", "steer", "asking"),
    ("job", None, "clerk"),
]


class Child(NamedTuple):
    kind: str
    key: str
    prompt: Prompt | None
    """None for a plain job."""


@dataclass(frozen=True)
class Plan:
    prompt: Prompt
    wire_format: str
    begun_by: str
    intrusion: str | None
    intrude_at: int
    """How many child runs the intruder waits for. Below 0, not even the run need have begun."""
    intrude_after: float

    @property
    def key(self) -> str:
        return self.prompt.conversation

    @property
    def steering(self) -> Prompt:
        return Prompt(self.key, 1, [])


def draw(key: str, number: int, random: Random) -> Plan:
    """The kinds take turns, so that a small run has each of them."""

    def some_children() -> list[str]:
        return random.choices(list(_CHILDREN), list(_CHILDREN.values()), k=random.randint(1, 3))

    begun_by, intrusion, last = KINDS[number % len(KINDS)]
    rounds = [["clerk", *some_children()] for _ in range(random.randint(1, 2))]
    if last == FAIL:
        rounds.append([FAIL])
    else:
        rounds[-1].insert(random.randint(0, 2), last)
    prompt = Prompt(key, 0, [], rounds)
    at = sum(child.prompt is not None for each in children_of(prompt) for child in each)
    if number >= len(KINDS) and random.random() < 0.4:
        at = random.randint(-1, at)
    return Plan(prompt, random.choice(list(FORMATS)), begun_by, intrusion, at, random.random())


def children_of(prompt: Prompt) -> list[list[Child]]:
    """By round."""
    return [
        [
            _child(kind, f"{prompt.conversation}/{number}.{index}")
            for index, kind in enumerate(kinds)
            if kind != FAIL
        ]
        for number, kinds in enumerate(prompt.rounds)
    ]


def descendants_of(prompt: Prompt) -> Iterator[Child]:
    for children in children_of(prompt):
        for child in children:
            yield child
            if child.prompt:
                yield from descendants_of(child.prompt)


def step_key(prompt: Prompt, number: int) -> str:
    """The key of the write by the step that gathers the round before `number`."""
    return f"{prompt.conversation}/{prompt.number} step {number}"


def _child(kind: str, key: str) -> Child:
    if kind in _CLERKS_TURNS:
        return Child(kind, key, Prompt(key, 0, _CLERKS_TURNS[kind]))
    if kind in _PLANNERS_ROUNDS:
        return Child(kind, key, Prompt(key, 0, [], _PLANNERS_ROUNDS[kind]))
    return Child(kind, key, None)
