"""The output limit of a request, wherever the settings give one."""

from typing import Any, cast

from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from stepwell.agents import ModelError
from stepwell.pydantic_ai.models.chains import unwrapped
from stepwell.pydantic_ai.models.thinking import thinking_within

# These settings are merged into the request's body, where their fields win over `max_tokens`.
_BODIES = ("extra_body", "bedrock_additional_model_requests_fields")
_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def merged(model: Model, settings: ModelSettings | None) -> dict[str, Any]:
    return {**(model.settings or {}), **(settings or {})}


def own_limit(settings: dict[str, Any]) -> int | None:
    """The most that a reply may use by these settings, or None if they set no limit."""
    limits = [body[name] for _, body in _bodies(settings) for name in _FIELDS if name in body]
    limits += [settings["max_tokens"]] if "max_tokens" in settings else []
    return max(limits) if limits and all(type(each) is int for each in limits) else None


def ignores_limits(model: Model) -> bool:
    model = unwrapped(model)
    by_profile = cast("dict[str, Any]", model.profile).get("openai_unsupported_model_settings", ())
    return "max_tokens" in (*model.unsupported_settings, *by_profile)


def within(model: Model, settings: ModelSettings | None, limit: int | None) -> ModelSettings | None:
    """Returns `settings` with no limit above `limit`. Raises ModelError if it would not hold."""
    if limit is None:
        return settings
    if ignores_limits(model):
        raise ModelError(
            f"{model.model_name} takes no max_tokens, so a reply cannot be kept to {limit} tokens",
            code="invalid_setting",
            sent=False,
        )
    given = merged(model, settings)
    if (own := own_limit(given)) is not None and own <= limit:
        return settings
    lowered: dict[str, Any] = {"max_tokens": min(given.get("max_tokens") or limit, limit)}
    for key, body in _bodies(given):
        lowered[key] = body | {n: min(body[n] or limit, limit) for n in _FIELDS if n in body}
    lowered |= thinking_within(unwrapped(model), given | lowered, lowered["max_tokens"])
    return cast("ModelSettings", {**(settings or {}), **lowered})


def _bodies(settings: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    return [(key, body) for key in _BODIES if isinstance(body := settings.get(key), dict)]
