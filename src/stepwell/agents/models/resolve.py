"""Makes a model from a string such as "openai:NAME"."""

import os
from collections.abc import Callable
from functools import partial

from stepwell.agents.models.anthropic import Anthropic
from stepwell.agents.models.model import Model
from stepwell.agents.models.openai_chat import OpenAIChat
from stepwell.agents.models.openai_responses import OpenAIResponses
from stepwell.errors import ConfigError


def _ollama(name: str, *, stream: bool) -> Model:
    url = os.environ.get("OLLAMA_BASE_URL") or "http://localhost:11434/v1"
    return OpenAIChat(name, base_url=url, stream=stream)


_BY_PREFIX: dict[str, Callable[..., Model]] = {
    "openai": OpenAIChat,
    "openai-responses": OpenAIResponses,
    "anthropic": Anthropic,
    "deepseek": partial(OpenAIChat, base_url="https://api.deepseek.com"),
    "gemini": partial(
        OpenAIChat, base_url="https://generativelanguage.googleapis.com/v1beta/openai"
    ),
    "groq": partial(OpenAIChat, base_url="https://api.groq.com/openai/v1"),
    "mistral": partial(OpenAIChat, base_url="https://api.mistral.ai/v1"),
    "ollama": _ollama,
    "openrouter": partial(OpenAIChat, base_url="https://openrouter.ai/api/v1"),
    "xai": partial(OpenAIChat, base_url="https://api.x.ai/v1"),
}


def resolve_model(spec: str) -> Model:
    """Returns the model that a string such as "openai:NAME" names.

    The model always streams: a string has no way to ask for that, and a run's readers expect it.
    """
    prefix, _, name = spec.partition(":")
    if prefix not in _BY_PREFIX or not name.strip():
        raise ConfigError(
            f'unknown model {spec!r}: write "openai:NAME" or the like ({", ".join(_BY_PREFIX)}), '
            'or pass a model such as OpenAIChat("NAME", base_url=...)'
        )
    return _BY_PREFIX[prefix](name.strip(), stream=True)
