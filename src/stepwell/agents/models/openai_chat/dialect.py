"""What a given server and model require of a request, on the points where servers disagree."""

import re
from dataclasses import dataclass
from functools import lru_cache, partial

from stepwell.agents.models.attachment import Attachment
from stepwell.agents.models.http.normalize import Rules
from stepwell.agents.models.quirks import openai_models
from stepwell.agents.models.quirks.image_types import reads_image

_MISTRAL_MODEL = re.compile(r"(mi[sx]|minis|magis|devs|codes|pix)tral", re.IGNORECASE)
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
_OPENAI_ID = re.compile(r".{1,40}")
_LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")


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
def dialect_of(vendor: str | None, model: str, refused: frozenset[str]) -> Dialect:
    """`refused` holds the fields that the server has said it does not take."""
    is_openai = vendor in ("openai", "azure.ai.openai")
    has_short_ids = is_openai or openai_models.is_openais(model)
    is_mistral = vendor == "mistral_ai" or bool(_MISTRAL_MODEL.search(model))
    # OpenAI's reasoning models refuse the old name; other servers refuse or ignore the new.
    wants_new_name = is_openai or (vendor is None and openai_models.reasons(model))
    limit_field, other = _LIMIT_FIELDS if wants_new_name else _LIMIT_FIELDS[::-1]
    return Dialect(
        Rules(
            takes=partial(_has_a_part, vendor),
            call_id=_MISTRAL_ID if is_mistral else _OPENAI_ID if has_short_ids else None,
            answers_only=is_mistral or vendor == "deepseek",
        ),
        limit_field=other if limit_field in refused else limit_field,
        takes_stream_options=vendor != "mistral_ai" and "stream_options" not in refused,
        takes_schema=vendor != "deepseek",
        takes_schema_with_tools=vendor not in ("groq", "gcp.gemini", "mistral_ai"),
        mistral_rules=is_mistral,
        needs_reasoning_content=vendor == "deepseek",
        needs_signed_calls=vendor == "gcp.gemini",
    )


def _has_a_part(vendor: str | None, file: Attachment) -> bool:
    return reads_image(vendor, file) if file.is_image else file.url is None
