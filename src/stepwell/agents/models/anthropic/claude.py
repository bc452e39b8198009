"""What a Claude model accepts, as far as its name says. Any other model is asked as it is."""

import re
from typing import NamedTuple

# The family came after the version until Claude 4. A date may follow, and a gateway's prefix lead.
_NAME = re.compile(r"claude-(?:([a-z]+)-)?(\d{1,2})(?!\d)(?:[-.](\d{1,2})(?!\d))?")


class Claude(NamedTuple):
    family: str
    version: tuple[int, int]

    @property
    def takes_adaptive_thinking(self) -> bool:
        return self.version >= (4, 6)

    @property
    def takes_thinking_budget(self) -> bool:
        return self.version < (4, 7)

    @property
    def thinking_off(self) -> str | None:
        """The type of `thinking` that turns it off, or None if the model always thinks."""
        if self == ("sonnet", (5, 5)):
            return "between_tools"
        if self.family in ("fable", "mythos"):
            return None
        return "disabled" if self.family == "haiku" or self.version < (5, 5) else None


def claude_named(name: str) -> Claude | None:
    found = _NAME.search(name.lower())
    return Claude(found[1] or "", (int(found[2]), int(found[3] or 0))) if found else None
