"""What a model answered, and what that cost."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field

from stepwell.agents.models.finish_reasons import Stop, stop_of
from stepwell.agents.models.identity import Identity
from stepwell.agents.models.message import Message, Native, ToolCall
from stepwell.errors import InvalidInput


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts. The cache counts are part of the input, and reasoning is part of the output."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    reported: bool = True
    """False if a provider gave no counts: the numbers are then only a lower bound."""
    unlisted_tokens: int = 0
    """Billed as output, but left out of `output_tokens` by the provider: Gemini's thinking."""
    cache_write_1h_tokens: int = 0
    """The part of `cache_write_tokens` kept for an hour or more. A run's totals leave it out."""
    web_searches: int = 0
    """The searches that the provider ran and bills for. A run's totals leave them out."""
    tier: str | None = field(default=None, compare=False)
    """The service tier or speed that the provider reported, such as "priority" or "fast"."""

    @property
    def total_tokens(self) -> int:
        """All billed tokens: the input, the output and `unlisted_tokens`."""
        return self.input_tokens + self.output_tokens + self.unlisted_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.reported and other.reported,
            self.unlisted_tokens + other.unlisted_tokens,
            self.cache_write_1h_tokens + other.cache_write_1h_tokens,
            self.web_searches + other.web_searches,
            other.tier or self.tier,
        )


UNREPORTED = Usage(reported=False)


@dataclass(frozen=True, slots=True, init=False)
class Reply:
    """One complete answer from a model. The ids of its tool calls are unique within the reply."""

    text: str
    tool_calls: list[ToolCall]
    usage: Usage
    finish: str | None
    """Why the model stopped, as the provider names the reason."""
    id: str | None
    model: str | None
    """The model that answered, as the provider names it."""
    native: Native | None
    answered_by: Identity | None = field(compare=False, repr=False)
    """The configured identity of the model that was asked: in a Fallback, the one that answered."""

    def __init__(
        self,
        text: str = "",
        tool_calls: Iterable[ToolCall] = (),
        usage: Usage = UNREPORTED,
        finish: str | None = None,
        *,
        id: str | None = None,
        model: str | None = None,
        native: Native | None = None,
        answered_by: Identity | None = None,
    ) -> None:
        if not isinstance(text, str):
            raise InvalidInput(f"a reply's text must be a str, not {type(text).__name__}")
        if not isinstance(usage, Usage):
            raise InvalidInput(f"a reply's usage must be a Usage, not {type(usage).__name__}")
        assign = object.__setattr__
        assign(self, "text", text)
        assign(self, "tool_calls", _with_unique_ids(tool_calls))
        assign(self, "usage", usage)
        assign(self, "finish", finish)
        assign(self, "id", id)
        assign(self, "model", model)
        assign(self, "native", native)
        assign(self, "answered_by", answered_by)

    @property
    def truncated(self) -> bool:
        """Whether the text was cut short, usually by the output limit."""
        return stop_of(self.finish) is Stop.OUT_OF_TOKENS

    @property
    def filtered(self) -> bool:
        """Whether the provider's content filter stopped the reply."""
        return stop_of(self.finish) is Stop.FILTERED

    @property
    def message(self) -> Message:
        """The reply as an assistant message, to append to the transcript."""
        return Message("assistant", self.text, tuple(self.tool_calls), native=self.native)


def _with_unique_ids(calls: Iterable[ToolCall]) -> list[ToolCall]:
    by_id: dict[str, ToolCall] = {}
    for call in calls:
        if not isinstance(call, ToolCall):
            raise InvalidInput(f"a reply's tool calls must be ToolCalls, not {type(call).__name__}")
        while not call.id or call.id in by_id:
            # Nine letters or digits is the one shape that every provider accepts.
            fresh = secrets.token_hex(5)[:9]
            call = ToolCall(call.name, call.arguments, fresh, call.raw_arguments, call.problem)
        by_id[call.id] = call
    return list(by_id.values())
