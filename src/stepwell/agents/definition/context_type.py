"""The type of an agent's context, by which contexts are stored, read back and compared."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from stepwell.errors import ConfigError, InvalidInput
from stepwell.queue.jobs import shapes
from stepwell.queue.jobs.arguments import explain, read_back
from stepwell.queue.jobs.values import forms, notes
from stepwell.queue.jobs.values.parts import parts, same, shape_of

_TYPING = ("types", "typing", "typing_extensions")


class ContextType:
    def __init__(self, agent: str, given: Any) -> None:
        """`given` is None for an agent that takes no context."""
        self._agent = agent
        self._adapter = None if given is None else _adapter_for(agent, given)

    def write(self, context: object) -> str:
        """Return JSON from which `read` gives the validated context, or else refuse the context."""
        return self._write(context, lambda adapter: adapter.validate_python(context))

    def write_json(self, raw: str) -> str:
        """Like `write`, for a context that another program gave as JSON."""
        return self._write(json.loads(raw), lambda adapter: read_back(adapter, raw))

    def shape(self) -> Any:
        """What SQL needs in order to compare a context as given with one that is stored."""
        return None if self._adapter is None else shapes.shape_of(self._adapter)

    def read(self, stored: str) -> Any:
        if self._adapter is None:
            return None
        text, found = notes.detached(stored)
        try:
            return notes.restored(read_back(self._adapter, text), found)
        except ValidationError as error:
            raise InvalidInput(f"the stored context no longer fits: {explain(error)}") from None

    def are_equal(self, one: str, other: str) -> bool:
        """Whether two stored contexts are equal values of today's type."""
        try:
            return one == other or _equal(self.read(one), self.read(other))
        except InvalidInput:
            return False

    def _write(self, context: object, validate: Callable[[TypeAdapter[Any]], object]) -> str:
        if self._adapter is None:
            if context is not None:
                raise InvalidInput(
                    f"{self._agent} takes no context: give its Agent a context= type"
                )
            return "null"
        try:
            value = validate(self._adapter)
        except ValidationError as error:
            problem = "it needs one, and none was given" if context is None else explain(error)
            raise InvalidInput(f"{self._agent}: wrong context: {problem}") from None
        for text in _candidates(self._agent, value, context):
            with suppress(Exception):  # A validator may be unable to take its own output.
                if same(value, self.read(text)):
                    return text
        raise InvalidInput(f"{self._agent}: the context {forms.NOT_STORABLE}")


def _candidates(agent: str, value: object, given: object) -> Iterator[str]:
    """Yield the forms that an argument of a job would take, without the argument's name."""
    values = {"context": value}
    whole = forms.whole(agent, values)
    candidates = forms.candidates(agent, values, whole, {"context": given})
    # Every field is stored if possible, so that a new default changes no conversation's context.
    # In a dict, though, a reader that knows nothing of notes would validate them as an item.
    if not isinstance(value, dict):
        candidates = chain([notes.attached(whole, notes.of(values, every_field=True))], candidates)
    for form in candidates:
        text, found = notes.detached(form)
        yield notes.attached(text.partition(":")[2][:-1], found["in"]["context"] if found else {})


def _equal(one: Any, other: Any) -> bool:
    """Like `==`, but it compares every field of a class, whatever the class's own `==` does."""
    if type(one) is not type(other) or shape_of(one.__class__) in ("set", "time", "other"):
        return bool(one == other)
    ours, theirs = parts(one), parts(other)
    return ours.keys() == theirs.keys() and all(_equal(ours[key], theirs[key]) for key in ours)


def _adapter_for(agent: str, given: Any) -> TypeAdapter[Any]:
    # Unions, NewTypes and the like are values of the typing modules.
    if not (isinstance(given, type) or type(given).__module__ in _TYPING):
        raise ConfigError(
            f"{agent}: context= takes a type, not a {type(given).__name__} value, "
            "which goes to start()"
        )
    try:
        return TypeAdapter(given)
    except PydanticUserError as error:
        if error.code == "typed-dict-version":
            raise ConfigError(f"{agent}: context: {error.message}") from None
        raise ConfigError(
            f"{agent}: a context is stored as JSON, so its type must be a dataclass, a "
            f"pydantic model or the like, with no client among its fields, not {given!r}"
        ) from error
