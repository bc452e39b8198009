"""Tells a user's class that wraps other models from one that calls a provider by itself."""

from collections.abc import Iterator

from stepwell.agents.models.router import Router
from stepwell.agents.models.tracing import is_built_in

_DEEPEST = 8


def wraps_a_model(model: object, depth: int = _DEEPEST) -> bool:
    """Whether an attribute holds a model that meters itself: alone, in a collection or wrapped."""
    inner = (each for each in _held_by(model) if hasattr(each, "complete"))
    return depth > 0 and any(
        is_built_in(each) or isinstance(each, Router) or wraps_a_model(each, depth - 1)
        for each in inner
    )


def _held_by(model: object) -> Iterator[object]:
    for value in getattr(model, "__dict__", {}).values():
        if isinstance(value, dict):
            yield from value.values()
        elif isinstance(value, list | tuple):
            yield from value
        else:
            yield value
