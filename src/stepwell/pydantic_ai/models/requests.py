"""Our transcript and request as Pydantic AI's messages and parameters."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, cast

from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from stepwell.agents import Attachment, Identity, Message, Request, well_formed
from stepwell.pydantic_ai.models.history import part_of
from stepwell.pydantic_ai.models.replies import response_of

OutputMode = Literal["native", "tool", "prompted"]

_ANSWER = "final_result"
_STRICT_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_FLAGS = {"image": "image", "audio": "audio_file", "video": "video", "document": "document"}


def strict_model(model: Model, identity: Identity) -> str | None:
    """Claude and Bedrock refuse blank text, odd ids and some schemas, which Pydantic AI passes on.

    Returns the name to fit tools to, or None for any other model.
    """
    name = identity.name.lower()
    if "claude" in name:
        return name
    # The ARN of an inference profile, or a gateway's alias, does not name the model.
    variant = _profile(model).get("bedrock_thinking_variant")
    if "anthropic" in (identity.provider, variant) or name.startswith("arn:"):
        return "claude"
    return name if identity.provider == "aws.bedrock" else None


def messages_of(
    messages: Sequence[Message], model: Model, identity: Identity
) -> list[ModelMessage]:
    is_strict = strict_model(model, identity) is not None
    history: list[ModelMessage] = []
    for message in well_formed(
        messages, takes=partial(_takes, model), call_id=_STRICT_CALL_ID if is_strict else None
    ):
        if message.role == "assistant":
            response = response_of(message, identity)
            history.append(_without_blank_parts(response) if is_strict else response)
            continue
        if is_strict and not message.text.strip():
            message = replace(message, text="" if message.attachments else "(empty)")
        if history and isinstance(last := history[-1], ModelRequest):
            last.parts = [*last.parts, *part_of(message)]
        else:
            history.append(ModelRequest(part_of(message)))
    return history


def _without_blank_parts(response: ModelResponse) -> ModelResponse:
    parts = [p for p in response.parts if not isinstance(p, TextPart) or p.content.strip()]
    return replace(response, parts=parts)


def parameters_of(request: Request, mode: OutputMode) -> ModelRequestParameters:
    instructions = request.instructions or ""
    parameters = ModelRequestParameters(
        function_tools=[
            ToolDefinition(
                name=tool.name,
                description=tool.description or None,
                parameters_json_schema=tool.parameters,
                strict=tool.strict,
            )
            for tool in request.tools
        ],
        instruction_parts=[InstructionPart(instructions)] if instructions.strip() else [],
    )
    if (schema := request.output_schema) is None:
        return parameters
    if mode != "tool":
        output = OutputObjectDefinition(json_schema=schema, name=_ANSWER)
        return replace(parameters, output_mode=mode, output_object=output)
    name = _ANSWER
    while any(tool.name == name for tool in request.tools):
        name += "_"
    answer = ToolDefinition(
        name=name,
        description="Give your final answer.",
        parameters_json_schema=schema,
        kind="output",
    )
    return replace(parameters, output_mode=mode, output_tools=[answer], allow_text_output=False)


def output_mode(model: Model, request: Request) -> OutputMode:
    """The strictest way in which the model can be held to a schema, beside the request's tools."""
    profile = _profile(model)
    # Gemini before version 3 takes a schema or tools, but not both.
    takes_both = profile.get("google_supports_tool_combination", True)
    if profile.get("supports_json_schema_output") and (takes_both or not request.tools):
        return "native"
    return "tool" if profile.get("supports_tools", True) else "prompted"


def with_answer_as_text(
    response: ModelResponse, parameters: ModelRequestParameters
) -> ModelResponse:
    """Turns a call of the output tool into the reply's text, where an agent expects its answer."""
    names = {tool.name for tool in parameters.output_tools}
    calls = response.tool_calls
    if not (answers := [call for call in calls if call.tool_name in names]):
        return response
    if len(answers) < len(calls):
        # An answer beside other calls was given without their results.
        return replace(response, parts=[part for part in response.parts if part not in answers])
    others = [part for part in response.parts if not isinstance(part, TextPart | ToolCallPart)]
    args = answers[0].args
    text = args if isinstance(args, str) and args else answers[0].args_as_json_str()
    finish = "stop" if response.finish_reason == "tool_call" else response.finish_reason
    return replace(response, parts=[*others, TextPart(text)], finish_reason=finish)


def _takes(model: Model, file: Attachment) -> bool:
    profile, kind = _profile(model), file.media_type.partition("/")[0]
    kind = kind if kind in _FLAGS else "document"
    listed = profile.get(f"supported_{kind}_media_types")
    is_listed = listed is None or file.media_type in listed
    return bool(profile.get(f"supports_{_FLAGS[kind]}_input", True)) and is_listed


def _profile(model: Model) -> dict[str, Any]:
    return cast("dict[str, Any]", model.profile)
