"""The type of a durable agent's result, and how a result is stored so that it reads back equal."""

import inspect
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter, WrapValidator
from pydantic_ai import BinaryContent, DeferredToolRequests
from pydantic_ai.output import (
    NativeOutput,
    PendingModelResponse,
    PromptedOutput,
    TextOutput,
    ToolOutput,
)
from pydantic_core import to_jsonable_python

from stepwell.agents import LoopCall, LoopTurn
from stepwell.errors import ConfigError, InvalidInput

_TYPE, _VALUE = "$type", "$value"


class OutputType:
    """
    Attributes:
        annotation: What `Agent` takes as `output`.
        is_plain_text: Whether the output is the model's text as it came.
    """

    def __init__(self, spec: Any, given: Any, validation_context: Any) -> None:
        items = [item for item in _items(spec) if item is not DeferredToolRequests]
        self.is_plain_text = all(item is str for item in items)
        found = [kind for item in items for kind in _types_of(item)] if given is None else [given]
        self._types = [kind for at, kind in enumerate(found) if kind not in found[:at]]
        self._context = None if callable(validation_context) else validation_context
        self.annotation: Any = Union[tuple(self._types)]  # noqa: UP007
        if self._types != [str] and (len(self._types) > 1 or self._context is not None):
            self.annotation = Annotated[self.annotation, WrapValidator(self._read)]

    def store(self, ctx: LoopTurn[Any] | LoopCall[Any], output: object, given: object) -> Any:
        """`given` is the JSON that the model gave, for validators that cannot run twice."""
        problem = InvalidInput(f"a {type(output).__name__} would be read back as another type")
        for form in self._forms(output, given):
            try:
                stored = ctx.output_to_json(form)
            except InvalidInput as error:
                problem = error if form is output else problem
                continue
            read = ctx.output_from_json(stored)
            if type(read) is type(output) and (form is output or read == output):
                return stored
        raise InvalidInput(f"the output cannot be stored: {problem}")

    def _forms(self, output: object, given: object) -> Iterator[object]:
        yield output
        values = [given, given.get("response")] if isinstance(given, dict) else []
        with suppress(ValueError):
            values.insert(0, to_jsonable_python(output))
        for value in values:
            yield value
            if len(self._types) > 1:  # Two classes with the same fields need telling apart.
                yield {_TYPE: type(output).__name__, _VALUE: value}

    def _read(self, value: Any, handler: Any) -> Any:
        kind: Any = Union[tuple(self._types)]  # noqa: UP007
        if isinstance(value, dict) and _TYPE in value:
            named = (each for each in self._types if getattr(each, "__name__", "") == value[_TYPE])
            kind, value = next(named, kind), value[_VALUE]
        return TypeAdapter(kind).validate_json(
            json.dumps(value), context=self._context, by_alias=True, by_name=True
        )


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
