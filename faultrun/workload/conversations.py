"""A conversation, drawn from the seed."""

from dataclasses import dataclass
from random import Random

from faultrun.workload.agent import FORMATS
from faultrun.workload.effects import ORM_WRITERS
from faultrun.workload.prompts import DELEGATE, Prompt

TOOLS = {
    "look_up": 45,
    "ponder": 15,
    "charge": 14,
    **dict.fromkeys(ORM_WRITERS, 1),
    "refund": 8,
    "urgent": 2,
    "declined": 5,
    "no_such_tool": 5,
    DELEGATE: 5,
}
# The first run is cancelled, or meets the last message. An objection is a message that is sent
# while an approval is open.
INTRUSIONS = {None: 78, "cancel": 10, "steer": 4, "interrupt": 4, "objection": 4}
_BY_MESSAGE = ("steer", "interrupt", "objection")


@dataclass(frozen=True)
class Conversation:
    id: str
    wire_format: str
    prompts: list[Prompt]
    intrusion: str | None
    intrude_after: float
    is_read: bool

    @property
    def opening(self) -> list[Prompt]:
        """The messages that are sent at once, each to queue behind the one before."""
        return self.prompts[:1] if self.intrusion in _BY_MESSAGE else self.prompts

    @property
    def delegates_at_once(self) -> bool:
        return any(DELEGATE in turn for turn in self.prompts[0].turns[:1])


def through_every_orm(name: str) -> Conversation:
    """Nobody intrudes, so even a tiny run has a write by each of these tools."""
    return Conversation(name, "chat", [Prompt(name, 0, [list(ORM_WRITERS)])], None, 0, False)


def draw(name: str, most_runs: int, random: Random) -> Conversation:
    def turn() -> list[str]:
        return random.choices(list(TOOLS), list(TOOLS.values()), k=random.randint(1, 4))

    (intrusion,) = random.choices(list(INTRUSIONS), list(INTRUSIONS.values()))
    if intrusion in _BY_MESSAGE and most_runs < 2:
        intrusion = None
    runs = 2 if intrusion in _BY_MESSAGE else min(most_runs, random.choice([1, 1, 1, 2, 3]))
    plans = [[turn() for _ in range(random.choice([0, 1, 1, 1, 2]))] for _ in range(runs)]
    if intrusion == "objection":
        plans[0].append([*turn(), "disputed"])
    elif intrusion == "cancel" and random.random() < 0.4:
        plans[0].insert(0, [DELEGATE, *turn()])
    prompts = [Prompt(name, number, plan) for number, plan in enumerate(plans)]
    wire_format, delay = random.choice(list(FORMATS)), random.uniform(0, 0.5)
    return Conversation(name, wire_format, prompts, intrusion, delay, random.random() < 0.1)
