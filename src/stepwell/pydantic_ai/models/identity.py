"""How spans, prices and budgets know one of Pydantic AI's models."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from stepwell.agents import Identity
from stepwell.pydantic_ai.models.chains import choices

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


def identity_of(model: Model, settings: ModelSettings | None) -> Identity:
    """The identity of `model` when it is called with `settings`. A chain has its first model's."""
    model = choices(model)[0]
    merged = {**(model.settings or {}), **(settings or {})}
    return identity_from(model.system, model.model_name, merged, model.base_url)


def identity_from(system: str, name: str, settings: Mapping[str, Any], url: str | None) -> Identity:
    tiers = (value for key, value in settings.items() if key.endswith(("service_tier", "_speed")))
    return Identity(
        _PROVIDERS.get(system, system),
        name,
        settings.get("max_tokens"),
        _server(url),
        {f"gen_ai.request.{key}": settings[key] for key in _SPAN_SETTINGS if key in settings},
        tier=next((tier for tier in tiers if isinstance(tier, str)), None),
    )


def _server(url: str | None) -> dict[str, Any]:
    parts = urlsplit(url or "")
    if not parts.hostname:
        return {}
    port = parts.port or (80 if parts.scheme == "http" else 443)
    return {"server.address": parts.hostname, "server.port": port}
