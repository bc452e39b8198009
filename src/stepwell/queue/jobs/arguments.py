"""A function's parameters as a schema, which validates arguments when they are stored and read."""

import inspect
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Annotated, Any, NotRequired, TypeVar, get_type_hints

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from stepwell.errors import ConfigError, InvalidInput
from stepwell.queue import json_text
from stepwell.queue.jobs.new_job import Options

T = TypeVar("T")

_SCALARS = {str, int, float, bool, type(None)}


class Arguments:
    """The parameters of `function`, after the first `skip` (a job or a context)."""

    def __init__(self, function: Callable[..., Any], skip: int = 0) -> None:
        self._function = function
        self._name: str = getattr(function, "__name__", type(function).__name__)
        parameters = list(inspect.signature(function).parameters.values())[skip:]
        for parameter in parameters:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise ConfigError(
                    f'{self._name}: arguments are stored by name, so "{parameter}" must be '
                    "a parameter that can be given by name"
                )
        self._named = {p.name: p for p in parameters if p.kind is not p.VAR_KEYWORD}
        self.takes_any = len(self._named) < len(parameters)

    @property
    def names(self) -> list[str]:
        return list(self._named)

    @property
    def plain_defaults(self) -> dict[str, Any]:
        return {
            name: each.default
            for name, each in self._named.items()
            if each.default is not each.empty and not isinstance(each.default, FieldInfo)
        }

    def encode(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        """Check a call's arguments and write them as JSON. Plain defaults are not stored."""
        given = self._by_name(args, kwargs) if args else kwargs
        try:
            values = self._adapter.validator.validate_python(given)
        except ValidationError as error:
            self._refuse_options(given)
            raise self._refusal(error) from None
        flat = _SCALARS.issuperset(map(type, values.values()))
        encode = json_text.encode_quickly if flat else json_text.encode
        try:
            text = encode(values, f"{self._name}: the set of arguments")
        except InvalidInput:
            for name, value in values.items():
                json_text.encode(value, f'{self._name}: argument "{name}"')
            raise
        if not flat:
            self.decode(text)  # Refuse now a value that could not be read back from JSON later.
        return text

    def check(self) -> None:
        """Raise if a parameter's type is unusable."""
        _ = self._adapter

    def decode(self, text: str) -> dict[str, Any]:
        """Read stored arguments back as the types that the function asks for today."""
        try:
            return read_back(self._adapter, text)
        except ValidationError as error:
            raise self._refusal(error) from None

    def json_schema(self) -> dict[str, Any]:
        schema = self._adapter.json_schema()
        schema.pop("title", None)
        return schema

    def _by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
        free = [name for name, p in self._named.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        if len(args) > len(free):
            raise InvalidInput(f"{self._name}: takes {len(free)} arguments, not {len(args)}")
        given = dict(zip(free, args, strict=False))
        if twice := given.keys() & kwargs.keys():
            raise InvalidInput(f'{self._name}: argument "{min(twice)}" was given twice')
        return {**given, **kwargs}

    def _refuse_options(self, given: Mapping[str, Any]) -> None:
        misplaced = (given.keys() & Options.__annotations__) - self._named.keys()
        if misplaced and not self.takes_any:
            option = min(misplaced)
            raise InvalidInput(
                f'{self._name}: "{option}" is an option, not one of its arguments: '
                f"enqueue {self._name}.new(...).options({option}=...)"
            ) from None

    def _refusal(self, error: ValidationError) -> InvalidInput:
        return InvalidInput(f"{self._name}: wrong arguments: {explain(error)}")

    @cached_property
    def _adapter(self) -> TypeAdapter[dict[str, Any]]:
        # Built on first use, so that an annotation may name a class defined further down.
        try:
            fields = {name: self._field(parameter) for name, parameter in self._named.items()}
            shape = TypedDict(self._name, fields)  # type: ignore[misc]
            config = ConfigDict(extra="allow" if self.takes_any else "forbid")
            return TypeAdapter(with_config(config)(shape))  # type: ignore[arg-type]
        except (NameError, PydanticUserError) as error:
            cause = str(error).split(". Set ")[0]
            raise ConfigError(f"{self._name}: a parameter's type is unusable: {cause}") from None

    def _field(self, parameter: inspect.Parameter) -> Any:
        hint = resolve_annotation(self._function, parameter)
        if isinstance(parameter.default, FieldInfo):
            return Annotated[hint, parameter.default]
        return hint if parameter.default is parameter.empty else NotRequired[hint]


def read_back(adapter: TypeAdapter[T], text: str) -> T:
    """Validate JSON text, accepting each field by its name or by its alias.

    Stepwell stores fields by name, but a model or an SQL caller may give their aliases.
    """
    validator = adapter.validator
    try:
        value: T = validator.validate_json(text, by_name=True)
    except ValidationError as error:
        if error.errors()[0]["type"] != "json_invalid":
            raise
        # pydantic's parser refuses lone surrogates and deep nesting. Python's takes both.
        try:
            value = validator.validate_python(json.loads(text), strict=False, by_name=True)
        except (json.JSONDecodeError, RecursionError):
            raise error from None
    return value


def resolve_annotation(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """Resolve the type of one parameter only.

    The other parameters' types may be importable only while type checking.
    """
    if parameter.annotation is parameter.empty:
        return Any
    module = sys.modules.get(function.__module__)
    scope = getattr(inspect.unwrap(function), "__globals__", vars(module) if module else {})
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    return get_type_hints(holder, scope, include_extras=True)["hint"]


def explain(error: ValidationError) -> str:
    """Name each wrong field, but never its value, which may be a secret."""
    problems = error.errors(include_input=False, include_url=False)
    return "; ".join(
        f"{'.'.join(map(str, problem['loc'])) or 'value'}: {problem['msg']}"
        for problem in problems[:10]
    )
