"""How spans, prices and budgets know one of Pydantic AI's models."""

from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from stepwell.agents import Identity
from stepwell.pydantic_ai.models.chains import choices
from stepwell.pydantic_ai.models.limits import ignores_limits, merged, own_limit

# The providers for which OpenTelemetry's conventions have another name than Pydantic AI.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "bedrock-mantle": "aws.bedrock",
    "google": "gcp.gemini",
    "google-cloud": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "openai-chat": "openai",
    "openai-responses": "openai",
    "xai": "x_ai",
}
_SPAN_SETTINGS = (
    "temperature",
    "top_p",
    "top_k",
    "presence_penalty",
    "frequency_penalty",
    "seed",
    "stop_sequences",
)


def identity_of(model: Model, settings: ModelSettings | None, *, stream: bool = False) -> Identity:
    """The identity of `model` when it is called with `settings`. A chain has its first model's.

    Say `stream` if the reply is streamed: a call that breaks off is then charged less.
    """
    model = choices(model)[0]
    given = merged(model, settings)
    identity = identity_from(_system_of(model), model.model_name, given, model.base_url)
    if stream:
        identity.settings["gen_ai.request.stream"] = True
    return replace(identity, max_tokens=None) if ignores_limits(model) else identity


def identity_from(system: str, name: str, settings: dict[str, Any], url: str | None) -> Identity:
    asked = (value for key, value in settings.items() if key.endswith(("service_tier", "_speed")))
    tiers = (tier.get("type") if isinstance(tier, dict) else tier for tier in asked)
    return Identity(
        _PROVIDERS.get(system, system),
        name,
        own_limit(settings),
        _server(url),
        {f"gen_ai.request.{key}": settings[key] for key in _SPAN_SETTINGS if key in settings},
        tier=next((tier for tier in tiers if isinstance(tier, str)), None),
    )


def _system_of(model: Model) -> str:
    """One class of model may reach several clouds, with their own prices, by its client."""
    client = type(model.provider.client).__name__ if model.provider else ""
    if client.startswith("AsyncAnthropicBedrock"):
        return "bedrock"
    if client == "AsyncAnthropicVertex":
        return "google-cloud"
    return model.canonical_system if model.canonical_system in _PROVIDERS else model.system


def _server(url: str | None) -> dict[str, Any]:
    parts = urlsplit(url or "")
    if not parts.hostname:
        return {}
    port = parts.port or (80 if parts.scheme == "http" else 443)
    return {"server.address": parts.hostname, "server.port": port}
