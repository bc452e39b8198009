"""What a Pydantic AI run counts as it goes, rebuilt from our transcript.

A reply's record has these keys beside those of the history:

| Key   | Meaning                                                                     |
|-------|-----------------------------------------------------------------------------|
| state | The fields of `State` that have changed since the last record               |
| usage | What the turn added to the run's usage, unless that is just its response's  |
| kinds | By the index of a call, its tool's kind, unless that is "function"          |
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from pydantic_ai.usage import RunUsage

from stepwell.agents import Message
from stepwell.pydantic_ai.agents.storage import forms
from stepwell.pydantic_ai.agents.storage.enqueued import Pairs
from stepwell.pydantic_ai.agents.storage.forms import Json
from stepwell.pydantic_ai.agents.storage.results import effects_of


@dataclass
class State:
    """As a turn leaves it."""

    agent: str = ""
    retries: dict[str, int] = field(default_factory=dict)
    excused: list[str] = field(default_factory=list)
    """The tools that the model has called while they were unavailable, which is free only once."""
    output_retries: int = 0
    extra_steps: int = 0
    """By how many Pydantic AI's steps are ahead of the run's replies."""
    first_tools: list[str] | None = None
    later_tools: list[str] = field(default_factory=list)
    """The tools offered besides. Pydantic AI tells the model which tools have come and gone."""
    found_tools: list[str] = field(default_factory=list)
    """The deferred tools that the model has been shown."""
    loaded: list[str] = field(default_factory=list)
    """The deferred capabilities that have been loaded."""
    may_add_tools: bool = False
    """Whether the run began with capabilities that bring tools once they are loaded."""
    output_modes: dict[str, Any] = field(default_factory=dict)
    max_tokens: int | None = None
    may_warn: bool = True
    """Whether the one warning that the default limit on requests is near is still to come."""
    enqueued: Pairs = field(default_factory=list)
    """What `ctx.enqueue` has left for a later step."""


class Progress:
    """How far the run has come that began at `start`.

    Attributes:
        replies: The positions of the agent's replies in this run.
        last_agent: The durable agent that gave the last such reply in the whole conversation.
    """

    def __init__(self, agent: str, transcript: Sequence[Message], start: int) -> None:
        self._transcript = transcript
        self._stored: Json = asdict(State())
        self.state = State(agent)
        self.replies: list[int] = []
        own: Json | None = None
        for at, message in enumerate(transcript):
            if message.role == "assistant" and (record := forms.data_of(message)):
                self._stored = {**self._stored, **record.get("state", {})}
                if at >= start and self._stored["agent"] == agent:
                    self.replies.append(at)
                    own = self._stored
                else:  # An agent that is handed the run back begins anew.
                    self.replies, own = [], None
        self.last_agent: str = self._stored["agent"]
        if own is not None:
            self.state = State(**own)

    @property
    def step(self) -> int:
        return len(self.replies) + self.state.extra_steps

    def usage(self, until: int) -> RunUsage:
        """What the run had used before this position."""
        usage = RunUsage()
        for at in self.replies:
            if at < until:
                usage.incr(usage_of_turn(self._transcript[at]))
            answered = at + 1 + len(self._transcript[at].tool_calls)
            for result in self._transcript[at + 1 : min(answered, until)]:
                usage.incr(effects_of(result).usage)
        return usage

    def record(self, record: Json, state: State, added: RunUsage) -> Json:
        """Add to a turn's record the state that it leaves, and the usage that it has added."""
        if differing := forms.changes(self._stored, asdict(state)):
            record = {**record, "state": differing}
        usage = forms.dump_usage(added)
        return record if usage == _usual_usage(record) else {**record, "usage": usage}


def usage_of_turn(reply: Message) -> RunUsage:
    record = forms.data_of(reply)
    return forms.load_usage(record.get("usage", _usual_usage(record)))


def _usual_usage(record: Json) -> Json:
    if "response" not in record:
        return {}
    return {**record["response"].get("usage", {}), "requests": 1}
