"""The keywords that each built-in model takes. `HttpModel.__init__` describes them."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict


class ModelOptions(TypedDict, total=False):
    """The settings of `OpenAIResponses`. `OpenAIChat` and `Anthropic` take them too."""

    base_url: str | None
    api_key: str | None
    stream: bool
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    effort: str | None
    cache: bool | Literal["1h"]
    timeout: float | timedelta | None
    headers: Mapping[str, str] | None
    extra: Mapping[str, Any] | None


class OpenAIChatOptions(ModelOptions, total=False):
    """The settings of `OpenAIChat`."""

    top_k: int | None
    stop: Sequence[str] | None
    presence_penalty: float | None
    frequency_penalty: float | None
    seed: int | None


class AnthropicOptions(ModelOptions, total=False):
    """The settings of `Anthropic`."""

    top_k: int | None
    stop: Sequence[str] | None
    thinking: bool | int | None
