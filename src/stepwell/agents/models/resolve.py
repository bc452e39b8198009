"""Makes a model from a string such as "openai:NAME"."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Unpack

from stepwell.agents.models.anthropic import Anthropic
from stepwell.agents.models.http.endpoint import url_from_environment
from stepwell.agents.models.http.options import AnthropicOptions, OpenAIChatOptions
from stepwell.agents.models.http.servers import OPENAI, is_openais_host
from stepwell.agents.models.model import Model
from stepwell.agents.models.openai_chat import OpenAIChat
from stepwell.agents.models.openai_responses import OpenAIResponses
from stepwell.agents.models.quirks import openai_models
from stepwell.errors import ConfigError


class NamedModelOptions(OpenAIChatOptions, AnthropicOptions, total=False):
    """The settings of `resolve_model`: those of all the built-in classes."""


def _openai(name: str, **options: Any) -> Model:
    """Chooses Responses for OpenAI, whose newer models need it, and Chat for any other host."""
    responses = partial(OpenAIResponses, name, **options)

    @cache
    def chat() -> OpenAIChat:
        return OpenAIChat(name, **options)._if_sent_to_responses(responses)

    url = OPENAI.url(options.get("base_url"))
    if is_openais_host(url) and not openai_models.is_chat_only(name):
        return responses()._off_openais_host(chat)
    return chat()


def _chat_at(url: str, name: str, *, base_url: str | None = None, **options: Any) -> Model:
    return OpenAIChat(name, base_url=url if base_url is None else base_url, **options)


def _ollama(name: str, **options: Any) -> Model:
    url = url_from_environment("OLLAMA_BASE_URL") or "http://localhost:11434/v1"
    return _chat_at(url, name, **options)


_BY_PREFIX: dict[str, Callable[..., Model]] = {
    "openai": _openai,
    "openai-chat": OpenAIChat,
    "openai-responses": OpenAIResponses,
    "anthropic": Anthropic,
    "deepseek": partial(_chat_at, "https://api.deepseek.com"),
    "gemini": partial(_chat_at, "https://generativelanguage.googleapis.com/v1beta/openai"),
    "groq": partial(_chat_at, "https://api.groq.com/openai/v1"),
    "mistral": partial(_chat_at, "https://api.mistral.ai/v1"),
    "ollama": _ollama,
    "openrouter": partial(_chat_at, "https://openrouter.ai/api/v1"),
    "xai": partial(_chat_at, "https://api.x.ai/v1"),
}


def resolve_model(spec: str, **options: Unpack[NamedModelOptions]) -> Model:
    """Returns the model that a string such as "openai:NAME" names, with the given settings.

    The model streams unless `stream=False` is given, since a run's readers expect that.
    """
    prefix, _, name = spec.partition(":") if isinstance(spec, str) else ("", "", "")
    if prefix not in _BY_PREFIX or not name.strip():
        raise ConfigError(
            f'unknown model {spec!r}: write "openai:NAME" or the like ({", ".join(_BY_PREFIX)}), '
            'or pass a model such as OpenAIChat("NAME", base_url=...). For one of the providers of '
            "Pydantic AI, such as Bedrock or Vertex AI, pass "
            'stepwell.pydantic_ai.PydanticModel("bedrock:NAME")'
        )
    if unknown := sorted(options.keys() - NamedModelOptions.__optional_keys__):
        raise ConfigError(f"a model has no setting named {' or '.join(unknown)}")
    return _BY_PREFIX[prefix](name.strip(), **{"stream": True, **options})
