"""Fits a schema to a provider's rules, once for each schema."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar, cast

from stepwell.agents.models.schemas.inline import inlined
from stepwell.agents.models.schemas.narrow import narrowed, narrowed_root, noted
from stepwell.agents.models.schemas.root import with_choices_lifted
from stepwell.agents.models.schemas.rules import Rules
from stepwell.agents.models.schemas.upgrade import upgraded
from stepwell.agents.models.wire import Json

F = TypeVar("F", bound=Callable[..., object])

_LARGE = 16_384


def remembered(function: F) -> F:
    """Caches a function of a schema's text, keeping many small schemas but few large ones.

    The key is the text because a schema's owner may change the dict.
    """
    small, large = lru_cache(maxsize=2048)(function), lru_cache(maxsize=64)(function)
    return cast(F, lambda text, *rest: (large if len(text) > _LARGE else small)(text, *rest))


@remembered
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


@remembered
def _root_type(text: str) -> object:
    try:
        return inlined(upgraded(json.loads(text)), everywhere=False)[0].get("type")
    except RecursionError:
        return None
