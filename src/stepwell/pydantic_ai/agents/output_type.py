"""The type of a durable agent's result, and how a result is stored so that it reads back equal.

Most results are stored as their own JSON, or as the JSON that the model gave. If neither would be
read back as the result, it is stored as `{"$type": NAME, "$value": JSON}`, which says which type of
a union it has. With `"$validated"` in place of `"$value"`, reading skips that type's validators.
"""

import inspect
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter, WrapValidator
from pydantic_ai import BinaryContent, DeferredToolRequests, UserError
from pydantic_ai.output import (
    NativeOutput,
    PendingModelResponse,
    PromptedOutput,
    TextOutput,
    ToolOutput,
)
from pydantic_core import SchemaValidator, to_json, to_jsonable_python

from stepwell.agents import LoopCall, LoopTurn
from stepwell.errors import ConfigError, InvalidInput
from stepwell.pydantic_ai.agents.storage.validated import without_validators

_TYPE, _VALUE, _VALIDATED = "$type", "$value", "$validated"


class OutputNotStored(InvalidInput):
    pass


class OutputType:
    """The type of one agent's results.

    Attributes:
        annotation: What `Agent` takes as `output`.
        is_plain_text: Whether the output is the model's text as it came.
    """

    def __init__(self, spec: Any, given: Any) -> None:
        items = [item for item in _items(spec) if item is not DeferredToolRequests]
        self.is_plain_text = all(item is str for item in items)
        found = (
            [kind for item in items for kind in _types_of(item)] if given is None else _items(given)
        )
        types = list({id(kind): kind for kind in found}.values())
        union: Any = Union[tuple(types)]  # noqa: UP007
        self.annotation: Any = str if union is str else Annotated[union, WrapValidator(self._read)]
        try:
            self._union: TypeAdapter[Any] = TypeAdapter(union)
            self._by_name = {_name_of(kind): TypeAdapter(kind) for kind in types}
        except (UserError, TypeError) as error:
            raise ConfigError(
                "the agent's output_type does not tell a type that its result can be read back as: "
                "give durable() that type as output="
            ) from error

    def store(self, ctx: LoopTurn[Any] | LoopCall[Any], output: object, given: object) -> Any:
        """`given` is the model's text or arguments, which hold what the result's JSON may not."""
        alike = []
        for form in self._forms(output, given):
            with suppress(Exception):  # A validator may raise anything at a value not meant for it.
                read = ctx.output_from_json(stored := ctx.output_to_json(form))
                if type(read) is type(output):
                    if read == output:
                        return stored
                    has_no_equality = read != ctx.output_from_json(stored)
                    if has_no_equality and to_json(read) == to_json(output):
                        alike.append(stored)
        if alike:
            return alike[0]
        raise OutputNotStored(
            f"the output, a {type(output).__name__}, would not be the same when read back from "
            f"JSON as {' or '.join(self._by_name)}: declare the type of each of its values, in the "
            "output type or as durable()'s output=, and set no private attribute on it"
        )

    def _forms(self, output: object, given: object) -> Iterator[object]:
        yield output
        values = list(_values_in(given))
        yield from values
        with suppress(ValueError):
            own = to_jsonable_python(output, by_alias=False, round_trip=True)
            completed = [_completed(own, value) for value in values]
            yield from completed
            for key, value in product((_VALUE, _VALIDATED), (own, *completed)):
                yield from ({_TYPE: name, key: value} for name in self._by_name)
        yield from ({_TYPE: name, _VALUE: value} for name in self._by_name for value in values)

    def _read(self, value: Any, handler: object) -> Any:
        reader: TypeAdapter[Any] | SchemaValidator = self._union
        if isinstance(value, dict) and len(value) == 2 and _TYPE in value:
            reader = self._by_name.get(value[_TYPE], self._union)
            if _VALIDATED in value:
                reader = without_validators(reader)
            value = value.get(_VALIDATED, value.get(_VALUE))
        return reader.validate_json(json.dumps(value), by_alias=True, by_name=True)


def _name_of(kind: Any) -> str:
    """Without its module, so that a class may move."""
    name: str = getattr(kind, "__name__", str(kind))
    if get_origin(kind) is Annotated:
        return _name_of(get_args(kind)[0])
    return f"{name}[{', '.join(map(_name_of, get_args(kind)))}]" if get_args(kind) else name


def _completed(own: object, given: object) -> object:
    """A result's own JSON, and what the model gave for the fields that it excludes."""
    if isinstance(own, dict) and isinstance(given, dict):
        return given | {key: _completed(each, given.get(key)) for key, each in own.items()}
    if isinstance(own, list) and isinstance(given, list) and len(own) == len(given):
        return list(map(_completed, own, given))
    return own


def _values_in(given: object) -> Iterator[object]:
    """What the model gave, and what is inside each of the wrappings that Pydantic AI asks for."""
    yield given
    if isinstance(given, str):
        with suppress(ValueError):
            yield from _values_in(json.loads(given[given.index("{") : given.rindex("}") + 1]))
    elif isinstance(given, dict):
        for key in ("response", "result", "data"):
            if key in given:
                yield from _values_in(given[key])


def _items(spec: Any) -> Iterator[Any]:
    if isinstance(spec, ToolOutput):
        yield from _items(spec.output)
    elif isinstance(spec, NativeOutput | PromptedOutput):
        yield from _items(spec.outputs)
    elif isinstance(spec, Sequence) or get_origin(spec) in (Union, UnionType):
        for each in get_args(spec) or spec:
            yield from _items(each)
    else:
        yield NoneType if spec is None else spec


def _types_of(item: Any) -> Iterator[Any]:
    function = item.output_function if isinstance(item, TextOutput) else item
    while isinstance(function, partial):
        function = function.func
    if inspect.isroutine(function):
        for returned in _items(_return_type(function)):
            yield from _types_of(returned)
    elif inspect.isclass(item) and issubclass(item, BinaryContent | PendingModelResponse):
        raise ConfigError(f"a durable agent cannot have {item.__name__} as its output type")
    elif getattr(item, "__name__", "") == "_StructuredDict":
        yield dict[str, Any]
    else:
        yield function


def _return_type(function: Any) -> Any:
    with suppress(NameError, KeyError):
        return get_type_hints(function, include_extras=True)["return"]
    raise ConfigError(
        f"the output function {function.__name__} has no return annotation that can be read, so "
        "its result could not be read back: add one, or give durable() the type as output="
    )
