"""A function's description and the schema of its arguments, from its docstring and signature."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Unpack, get_args, get_origin

import typing_extensions
from pydantic import PydanticUserError, TypeAdapter

from stepwell.agents.models.descriptions import docstring
from stepwell.agents.models.descriptions.texts import described
from stepwell.agents.models.descriptions.types import Described, own_docstring
from stepwell.agents.models.wire import Json
from stepwell.queue.jobs.arguments import Arguments, resolve_annotation, unbound


def read_function(function: Callable[..., Any], skip: int) -> tuple[str, Json]:
    """Returns the description and the schema. Both leave out the first `skip` parameters."""
    bound = bound_keywords(function)
    listed = list(inspect.signature(function).parameters.values())[skip:]
    parameters = {each.name: each for each in listed if each.name not in bound}
    schema = Arguments(function, skip, without=bound).json_schema(schema_generator=Described)
    for parameter in parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            schema = _with_unpacked(schema, function, parameter)
    properties = {name: _untitled(name, part) for name, part in schema["properties"].items()}
    hidden = {"self", *inspect.signature(unbound(function)).parameters} - parameters.keys()
    texts = []
    for whole in _docstrings(function):
        text, entries = docstring.split(whole, properties, hidden)
        texts.append(text)
        for name, entry in entries.items():
            is_annotated = bool(properties[name].keys() - {"description"})
            properties[name] = described(properties[name], entry.text(is_annotated))
    return "\n\n".join(filter(None, texts)), schema | {"properties": properties}


def bound_keywords(function: Callable[..., Any]) -> set[str]:
    """The keywords that a `partial` has set, such as a key. A model may not see or change them."""
    if not isinstance(function, partial):
        return set()
    return function.keywords.keys() | bound_keywords(function.func)


def name_of(function: Callable[..., Any]) -> str:
    named = function if hasattr(function, "__name__") else unbound(function)
    return str(getattr(named, "__name__", type(named).__name__))


def _docstrings(function: Callable[..., Any]) -> list[str]:
    if isinstance(function, partial) and "__doc__" not in vars(function):
        return _docstrings(function.func)
    if inspect.isroutine(function) or hasattr(function, "__wrapped__"):
        return [inspect.getdoc(function) or ""]
    if isinstance(function, type):
        own, method = own_docstring(function), vars(function).get("__init__")
    else:
        given = getattr(function, "__dict__", {}).get("__doc__")
        own = inspect.cleandoc(given or own_docstring(type(function)))
        method = type(function).__call__
    # `getdoc` would fall back on the docstring of a built-in method.
    return [own, inspect.cleandoc(method.__doc__ or "") if inspect.isfunction(method) else ""]


def _with_unpacked(schema: Json, function: Callable[..., Any], rest: inspect.Parameter) -> Json:
    """Adds the keys of the TypedDict in `**options: Unpack[Options]`."""
    with suppress(NameError, PydanticUserError):  # The annotation may be for type checkers only.
        hint = resolve_annotation(function, rest)
        if get_origin(hint) in (Unpack, typing_extensions.Unpack):
            more = TypeAdapter(get_args(hint)[0]).json_schema(schema_generator=Described)
            return (
                schema
                | {
                    key: schema.get(key, {}) | more[key]
                    for key in ("properties", "$defs")
                    if key in more
                }
                | {"required": [*schema.get("required", ()), *more.get("required", ())]}
            )
    return schema


def _untitled(name: str, schema: Json) -> Json:
    # pydantic's own title only repeats the parameter's name, at a cost in tokens on every turn.
    repeated = ("title", name.title().replace("_", " ").strip())
    return dict(item for item in schema.items() if item != repeated)
