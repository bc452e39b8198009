"""Rewrites a JSON schema in the small subset that providers can enforce."""

import json

from stepwell.agents.models.wire import Json, as_dict

_KEPT = ("type", "enum", "const", "description", "title", "required")
_UNSAID = ("default", "discriminator", "additionalProperties", "$schema")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


class _TooOpen(Exception):
    """The subset would forbid values that the schema is meant to allow."""


def strict(schema: Json, *, all_required: bool) -> Json | None:
    """Returns the schema in the strict subset, or None if the subset cannot express it.

    Bounds move into descriptions, so the caller must still validate the output.
    """
    try:
        rewritten = _rewrite(schema, all_required)
    except _TooOpen:
        return None
    return rewritten if rewritten.get("type") == "object" else None


def is_recursive(schema: Json) -> bool:
    texts = {f'"#/$defs/{name}"': json.dumps(d) for name, d in as_dict(schema.get("$defs")).items()}
    # Removing the definitions that refer to no remaining one leaves something only if there is a
    # cycle.
    while leaves := [ref for ref, text in texts.items() if not any(r in text for r in texts)]:
        texts = {ref: text for ref, text in texts.items() if ref not in leaves}
    return bool(texts) or '"$ref": "#"' in json.dumps(schema)


def _rewrite(schema: object, all_required: bool) -> Json:
    given = as_dict(schema)
    if "$ref" in given:
        given = {key: given[key] for key in ("$ref", "$defs") if key in given}
    elif _is_too_open(given):
        raise _TooOpen
    written: Json = {}
    bounds: Json = {}
    for key, value in given.items():
        if key in ("properties", "$defs", "definitions"):
            written[key] = {name: _rewrite(part, all_required) for name, part in value.items()}
        elif key in ("anyOf", "oneOf"):
            written["anyOf"] = [_rewrite(part, all_required) for part in value]
        elif key == "items":
            written[key] = _rewrite(value, all_required)
        elif key in (*_KEPT, "$ref") or (key == "format" and value in _FORMATS):
            written[key] = value
        elif key not in _UNSAID:
            bounds[key] = value
    if bounds:
        written["description"] = f"{written.get('description', '')} {json.dumps(bounds)}".strip()
    if "properties" in written:
        written["additionalProperties"] = False
        if all_required:
            written["required"] = list(written["properties"])
    return written


def _is_too_open(schema: Json) -> bool:
    kind = schema.get("type")
    kinds = kind if isinstance(kind, list) else [kind]
    return (
        not schema.keys() & {"type", "enum", "const", "anyOf", "oneOf"}
        or bool(schema.keys() & {"allOf", "prefixItems", "patternProperties"})
        or bool(schema.get("additionalProperties"))
        or ("object" in kinds and "properties" not in schema)
        or ("array" in kinds and "items" not in schema)
    )


def openai_format(schema: Json) -> Json:
    """Returns the fields that describe an output schema in both of OpenAI's formats."""
    enforced = strict(schema, all_required=True)
    return {"name": "answer", "schema": enforced or schema, "strict": enforced is not None}
