"""Claude refuses a budget for thinking that fills the output limit, so it is lowered to fit."""

from typing import Any, cast

from pydantic_ai.models import Model
from pydantic_ai.profiles.anthropic import ANTHROPIC_THINKING_BUDGET_MAP

_LEAST_BUDGET = 1024
_ANTHROPIC = "anthropic_thinking"
_BEDROCK = "bedrock_additional_model_requests_fields"


def thinking_within(model: Model, settings: dict[str, Any], limit: int) -> dict[str, Any]:
    """Returns the settings that must change for an answer to have room under `limit`."""
    settings = settings | _spelled_out(model, settings)
    changes: dict[str, Any] = {}
    if lower := _lowered(settings.get(_ANTHROPIC), limit):
        changes[_ANTHROPIC] = lower
    for key in ("extra_body", _BEDROCK):
        body = settings.get(key)
        if isinstance(body, dict) and (lower := _lowered(body.get("thinking"), limit)):
            changes[key] = body | {"thinking": lower}
    return changes


def _lowered(thinking: object, limit: int) -> dict[str, Any] | None:
    if not isinstance(thinking, dict):
        return None
    if type(budget := thinking.get("budget_tokens")) is not int or budget < limit:
        return None
    if limit // 2 < _LEAST_BUDGET:
        return {"type": "disabled"}
    return thinking | {"budget_tokens": limit // 2}


def _spelled_out(model: Model, settings: dict[str, Any]) -> dict[str, Any]:
    """The provider's own setting for the budget that the unified `thinking` stands for, if any."""
    profile = cast("dict[str, Any]", model.profile)
    budget = ANTHROPIC_THINKING_BUDGET_MAP.get(settings.get("thinking") or False)
    if budget is None or not profile.get("supports_thinking"):
        return {}

    def thinking(display_setting: str) -> dict[str, Any]:
        usual = "omitted" if settings.get("thinking_summary") is False else "summarized"
        display = settings.get(display_setting) or usual
        return {"type": "enabled", "budget_tokens": budget, "display": display}

    if any(kind.__name__ == "AnthropicModel" for kind in type(model).__mro__):
        if not profile.get("anthropic_supports_adaptive_thinking"):
            return {_ANTHROPIC: settings.get(_ANTHROPIC) or thinking("anthropic_thinking_display")}
    elif profile.get("bedrock_thinking_variant") == "anthropic" and not profile.get(
        "bedrock_supports_adaptive_thinking"
    ):
        given = settings.get(_BEDROCK) or {}
        return {_BEDROCK: {"thinking": thinking("bedrock_thinking_display"), **given}}
    return {}
