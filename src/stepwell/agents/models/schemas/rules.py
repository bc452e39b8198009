"""The part of JSON Schema that a given server and model accept."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

_SHAPE = frozenset({"type", "title", "description", "enum", "format", "anyOf", "$ref"})
_SHAPE |= {"properties", "required", "items"}
_LENGTHS = frozenset({"minLength", "maxLength", "minItems", "maxItems"})
_OPENAPI = _SHAPE - {"$ref"} | _LENGTHS | {"default", "minimum", "maximum", "pattern"}
_COMMON = _SHAPE | _OPENAPI | {"const", "additionalProperties", "examples", "uniqueItems"}
_COMMON |= {"exclusiveMinimum", "exclusiveMaximum", "multipleOf"}

# Most other models are not shown `$defs`, or write a string where a schema has a reference.
_READS_DEFINITIONS = re.compile(r"claude|gpt-\d|(^|/)o\d")


@dataclass(frozen=True, slots=True)
class Rules:
    keywords: frozenset[str]
    """Any other keyword is told to the model in a description."""
    formats: frozenset[str] | None = None
    """The values of `format` that are accepted, or None for all."""
    inlines: bool = False
    is_openapi: bool = False
    """A schema has one type and only that type's keywords, and an `enum` holds only strings."""
    limits_names: bool = False
    """A tool's parameters may be named only with ASCII letters, digits and `_.-`."""


STRICT = Rules(
    _SHAPE | {"const", "additionalProperties"},
    frozenset(
        {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
    ),
)
"""What both OpenAI and Anthropic can enforce."""


@lru_cache(maxsize=256)
def rules_for(vendor: str | None, model: str, *, is_anthropic: bool = False) -> Rules:
    """A gateway passes a schema on to the model's maker, so the model's name counts too."""
    model = model.lower()
    if not is_anthropic and (vendor == "gcp.gemini" or "gemini" in model):
        return Rules(_OPENAPI, frozenset({"date-time"}), inlines=True, is_openapi=True)
    rules = Rules(
        _COMMON,
        inlines=not _READS_DEFINITIONS.search(model),
        limits_names=is_anthropic or "claude" in model,
    )
    if vendor == "x_ai" or "grok" in model:
        return replace(rules, keywords=_COMMON - _LENGTHS)
    return rules
