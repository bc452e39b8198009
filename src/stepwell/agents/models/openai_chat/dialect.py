"""What a given server and model require of a request, on the points where servers disagree."""

import re
from dataclasses import dataclass
from functools import lru_cache

from stepwell.agents.models.attachment import Attachment
from stepwell.agents.models.http.normalize import Rules

_MISTRAL_MODEL = re.compile(r"(mi[sx]|minis|magis|devs|codes|pix)tral", re.IGNORECASE)
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
_OPENAI_ID = re.compile(r".{1,40}")


@dataclass(frozen=True, slots=True)
class Dialect:
    rules: Rules
    limit_field: str
    takes_stream_options: bool
    takes_schema: bool
    takes_schema_with_tools: bool
    mistral_rules: bool
    """A user message may not directly follow a tool result."""
    needs_reasoning_content: bool
    needs_signed_calls: bool


@lru_cache(maxsize=256)
def dialect_of(vendor: str | None, model: str) -> Dialect:
    is_openai = vendor in ("openai", "azure.ai.openai")
    is_mistral = vendor == "mistral_ai" or bool(_MISTRAL_MODEL.search(model))
    return Dialect(
        Rules(
            takes=_has_a_part,
            call_id=_MISTRAL_ID if is_mistral else _OPENAI_ID if is_openai else None,
            answers_only=is_mistral or vendor == "deepseek",
        ),
        # OpenAI's reasoning models refuse the old name; other servers refuse or ignore the new.
        limit_field="max_completion_tokens" if is_openai else "max_tokens",
        takes_stream_options=vendor != "mistral_ai",
        takes_schema=vendor != "deepseek",
        takes_schema_with_tools=vendor not in ("groq", "gcp.gemini", "mistral_ai"),
        mistral_rules=is_mistral,
        needs_reasoning_content=vendor == "deepseek",
        needs_signed_calls=vendor == "gcp.gemini",
    )


def _has_a_part(attachment: Attachment) -> bool:
    return attachment.is_image or attachment.url is None
