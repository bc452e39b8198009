"""What OpenAI's models refuse. A model with any other name is held to none of these rules."""

from collections.abc import Sequence

from stepwell.agents.models import Message
from stepwell.agents.models.http.settings import output_limit
from stepwell.agents.models.quirks import openai_models
from stepwell.agents.models.quirks.image_types import reads_image
from stepwell.agents.models.wire import Json, as_dict, as_text
from stepwell.testing.formats.handler import require


def check_chat(body: Json, messages: Sequence[Message]) -> None:
    if not (name := _openais_model(body)):
        return
    is_reasoning = _is_reasoning(name, body.get("reasoning_effort"))
    require(
        not ("max_tokens" in body and openai_models.reasons(name)),
        "Unsupported parameter: 'max_tokens' is not supported with this model. "
        "Use 'max_completion_tokens' instead.",
    )
    version = openai_models.gpt_version(name)
    needs_responses = openai_models.is_at_least(name, 5, 4) and version != (5, 5)
    require(
        not (body.get("tools") and is_reasoning and needs_responses),
        f"Function tools with reasoning_effort are not supported for {name} in "
        "/v1/chat/completions. To use function tools, use /v1/responses.",
    )
    _check_shared(body, messages, is_reasoning, longest_id=40)


def check_responses(body: Json, messages: Sequence[Message]) -> None:
    if not (name := _openais_model(body)):
        return
    require(not openai_models.is_chat_only(name), f"{name} is served only in Chat Completions")
    least = openai_models.LEAST_OUTPUT_TOKENS
    require((output_limit(body) or least) >= least, f"max_output_tokens must be at least {least}")
    require(
        openai_models.reasons(name) or "reasoning.encrypted_content" not in body.get("include", ()),
        "Encrypted content is not supported with this model.",
    )
    is_reasoning = _is_reasoning(name, as_dict(body.get("reasoning")).get("effort"))
    _check_shared(body, messages, is_reasoning, longest_id=64)


def _openais_model(body: Json) -> str | None:
    # A name such as "openai/gpt-5.6" is a router's, and the router translates the request.
    name = as_text(body.get("model"))
    return name if "/" not in name and openai_models.is_openais(name) else None


def _is_reasoning(name: str, effort: object) -> bool:
    if effort is not None:
        return effort != "none"
    only_if_asked = openai_models.is_at_least(name, 5, 1) > openai_models.is_at_least(name, 5, 5)
    return openai_models.reasons(name) and not only_if_asked and "-chat" not in name


def _check_shared(
    body: Json, messages: Sequence[Message], is_reasoning: bool, longest_id: int
) -> None:
    for field in ("temperature", "top_p"):
        is_default = body.get(field, 1) == 1
        require(is_default or not is_reasoning, f"'{field}' is not supported while reasoning")
    for message in messages:
        for call in message.tool_calls:
            require(len(call.id) <= longest_id, f"a call's id has at most {longest_id} characters")
        for file in message.attachments:
            is_readable = not file.is_image or reads_image("openai", file)
            require(is_readable, f"the image type {file.media_type} is not supported")
