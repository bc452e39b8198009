"""A model's identity, which spans, prices and budgets use to tell models apart."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Identity:
    """A model's provider, name and output limit, as spans, prices and budgets see them."""

    provider: str
    """The model's value for `gen_ai.provider.name`."""
    name: str
    max_tokens: int | None = None
    """The most tokens that one reply may use, if the model has a limit."""
    server: dict[str, Any] = field(default_factory=dict, compare=False)
    settings: dict[str, Any] = field(default_factory=dict, compare=False)
    """Attributes for the span of each call, as `server` also holds."""
    default_max_tokens: int | None = field(default=None, compare=False)
    """The limit that the model's class sends if the user gives none."""
    tier: str | None = field(default=None, compare=False)
    """The service tier or speed that the model asks for."""
    may_cache_for_an_hour: bool = field(default=True, compare=False)


def identities(model: object) -> tuple[Identity, ...]:
    """Returns the identity of every model that may answer a call to `model`, in order of choice."""
    if isinstance(own := getattr(model, "identity", None), Identity):
        return (own,)
    if isinstance(choices := getattr(model, "models", None), tuple) and choices:
        return tuple(identity for choice in choices for identity in identities(choice))
    return (declared_by(model),)


def declared_by(model: object) -> Identity:
    """A custom model's `identity`, or else its optional `provider`, `name` and `max_tokens`."""
    if isinstance(own := getattr(model, "identity", None), Identity):
        return own
    provider, name, limit = (getattr(model, n, None) for n in ("provider", "name", "max_tokens"))
    return Identity(
        provider if isinstance(provider, str) else "custom",
        name if isinstance(name, str) else type(model).__name__,
        limit if isinstance(limit, int) else None,
    )
