"""Fits a schema to a provider's rules, once for each schema."""

import json
from functools import lru_cache

from stepwell.agents.models.schemas.inline import inlined
from stepwell.agents.models.schemas.narrow import narrowed, narrowed_root, noted
from stepwell.agents.models.schemas.root import with_choices_lifted
from stepwell.agents.models.schemas.rules import Rules
from stepwell.agents.models.schemas.upgrade import upgraded
from stepwell.agents.models.wire import Json

REMEMBERED = 4096
"""The size of each cache. The key is a schema's text, since its owner may change the dict."""


@lru_cache(maxsize=REMEMBERED)
def fitted(text: str, rules: Rules) -> Json:
    """Returns the schema in `text` as `rules` accept it. The result is shared: do not change it."""
    schema = json.loads(text)
    try:
        root, definitions = inlined(upgraded(schema), everywhere=rules.inlines)
        written = narrowed_root(with_choices_lifted(root), rules)
        if definitions and "$ref" in rules.keywords:
            written["$defs"] = {name: narrowed(each, rules) for name, each in definitions.items()}
        elif definitions:
            written = noted(written, {"$defs": definitions})
    except RecursionError:
        return {"type": "object", "properties": {}, "description": text}
    return written


def is_of_an_object(schema: Json) -> bool:
    """Whether an output schema can go in a request's field, where its root must be an object."""
    return schema.get("type") == "object" or _root_type(json.dumps(schema)) == "object"


@lru_cache(maxsize=REMEMBERED)
def _root_type(text: str) -> object:
    try:
        return inlined(upgraded(json.loads(text)), everywhere=False)[0].get("type")
    except RecursionError:
        return None
