"""Writes the `thinking` setting in the form that a model accepts, and leaves room for it."""

from stepwell.agents.models.anthropic.claude import Claude
from stepwell.agents.models.http.settings import LEAST_THINKING
from stepwell.agents.models.wire import Json

_ROOM_TO_ANSWER = 8192
# Every Claude since 4 accepts this much, and can write it within the default timeout.
_ROOM_TO_REASON = 32_000


def default_limit(claude: Claude | None, thinking: bool | int | None, effort: str | None) -> int:
    """Returns `max_tokens` for a model that was given none. It covers the reasoning too."""
    if claude and claude.version < (3, 7):
        return _ROOM_TO_ANSWER if claude.version == (3, 5) else _ROOM_TO_ANSWER // 2
    # Current Claudes reason unasked. Other servers may refuse a high limit, or have less context.
    room = _ROOM_TO_REASON if claude or thinking is True or effort else _ROOM_TO_ANSWER
    if claude and effort in ("xhigh", "max"):
        room *= 2
    return max(room, _ROOM_TO_ANSWER + thinking) if type(thinking) is int else room


def write_thinking(claude: Claude | None, thinking: bool | int | None, limit: int) -> Json | None:
    if thinking is None:
        return None
    if thinking is False:
        off = claude.thinking_off if claude else "disabled"
        return {"type": off} if off else None
    if thinking is True:
        if not claude or claude.takes_adaptive_thinking:
            return {"type": "adaptive"}
    elif claude and not claude.takes_thinking_budget:
        return {"type": "adaptive"}
    # A request may have lowered the limit, which must still leave room for an answer.
    budget = limit // 2 if thinking is True or thinking >= limit else thinking
    return {"type": "enabled", "budget_tokens": budget} if budget >= LEAST_THINKING else None
