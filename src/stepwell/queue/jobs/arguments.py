"""A function's parameters as a schema, which validates arguments when they are stored and read."""

import inspect
import json
import sys
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from types import SimpleNamespace
from typing import Annotated, Any, NotRequired, TypeVar, get_args, get_origin, get_type_hints

import typing_extensions
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from pydantic_core import SchemaValidator, core_schema
from typing_extensions import TypedDict

from stepwell.errors import ConfigError, InvalidInput
from stepwell.queue import json_text
from stepwell.queue.jobs.new_job import Options
from stepwell.queue.jobs.values import forms, notes
from stepwell.queue.jobs.values.parts import SCALARS, same

T = TypeVar("T")

_LAZY = type(SchemaValidator(core_schema.generator_schema()).validate_python(()))


class Arguments:
    """The parameters of `function`, less the first `skip` (a job or a context) and `without`."""

    def __init__(
        self, function: Callable[..., Any], skip: int = 0, without: Collection[str] = ()
    ) -> None:
        self._function = function
        self._name: str = getattr(function, "__name__", type(function).__name__)
        parameters = list(inspect.signature(function).parameters.values())[skip:]
        parameters = [each for each in parameters if each.name not in without]
        for parameter in parameters:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise ConfigError(
                    f'{self._name}: arguments are stored by name, so "{parameter}" must be '
                    "a parameter that can be given by name"
                )
        self._named = {p.name: p for p in parameters if p.kind is not p.VAR_KEYWORD}
        self._spare_parameter = next((p for p in parameters if p.kind is p.VAR_KEYWORD), None)
        self.takes_any = self._spare_parameter is not None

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
        return self.write(args, kwargs)[0]

    def write(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[str, str | None]:
        """Check a call's arguments and write them as JSON. Plain defaults are not stored.

        `decode` gives the values that validating this call gives, or else the call is refused.
        Returns the text to store and, if it differs, the text that equal values have in common.
        """
        given = self._by_name(args, kwargs) if args else kwargs
        try:
            values = self._validate(given)
        except ValidationError as error:
            self._refuse_options(given)
            raise self._refusal(error) from None
        if (
            len(values) == len(given)
            and SCALARS.issuperset(map(type, values.values()))
            and self._unproven.isdisjoint(values)
            and self._rest is None
        ):
            try:
                text = json_text.encode_quickly(values, "the arguments")
            except InvalidInput:
                pass  # The refusal below names the argument.
            else:
                if "\\ud" not in text:  # JSON would join two lone surrogates.
                    return text, None
        return self._proven(values, given)

    def write_json(self, text: str) -> tuple[str, str | None]:
        """Like `write`, for arguments that are given as JSON text."""
        return self._proven(self.received(text), json.loads(text))

    def received(self, text: str) -> dict[str, Any]:
        """Return the values that stored arguments give, by name."""
        return self._fields_of(self.decode(text), json.loads(text))

    def check(self) -> None:
        """Raise if a parameter's type is unusable."""
        _ = self._adapter

    def decode(self, text: str) -> dict[str, Any]:
        """Read stored arguments back as the types that the function asks for today."""
        try:
            return self._read(text)
        except ValidationError as error:
            raise self._refusal(error) from None

    def json_schema(self, **options: Any) -> dict[str, Any]:
        schema = self._adapter.json_schema(**options)
        schema.pop("title", None)
        return schema

    def _validate(self, given: Mapping[str, Any]) -> dict[str, Any]:
        values: dict[str, Any] = self._adapter.validator.validate_python(given)
        if self._rest is not None:
            values |= self._rest.validate_python(self._spare(values))
        return values

    def _read(self, text: str) -> dict[str, Any]:
        text, found = notes.detached(text)
        values = read_back(self._adapter, text)
        if self._rest is not None:
            values |= read_back(self._rest, json_text.dumps(self._spare(values)))
        return dict(notes.restored(values, found)) if found else values

    def _fields_of(self, decoded: dict[str, Any], names: Mapping[str, Any]) -> dict[str, Any]:
        """Return decoded arguments in the form that `_validate` gives for these `names`."""
        return decoded

    def _proven(self, values: dict[str, Any], given: Mapping[str, Any]) -> tuple[str, str | None]:
        """Return the first way of writing the values that is seen to give them back."""
        values = _listed(values, self._name)
        whole = forms.whole(self._name, values)
        blamed = list(values)
        with suppress(RecursionError):
            for text in forms.candidates(self._name, values, whole, given):
                if not (changed := self._changed_by(text, values)):
                    return text, None if text == whole else whole
                blamed = [name for name in blamed if name in changed] or blamed
        raise InvalidInput(f'{self._name}: argument "{blamed[0]}" {forms.NOT_STORABLE}')

    def _changed_by(self, text: str, values: dict[str, Any]) -> list[str]:
        """Return the names of the values that `text` does not give back."""
        try:
            read = _listed(self._fields_of(self._read(text), values), self._name)
            return [
                name for name in values if not (name in read and same(values[name], read[name]))
            ]
        except ValidationError as error:
            places = {problem["loc"][:1] for problem in error.errors(include_input=False)}
            return [name for name in values if (name,) in places] or list(values)
        except Exception:  # A validator may be unable to take its own output.
            return [name for name in values if name in self._unproven] or list(values)

    def _spare(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name not in self._named}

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

    @cached_property
    def _rest(self) -> TypeAdapter[dict[str, Any]] | None:
        """The type of `**kwargs`, unless it takes anything."""
        if self._spare_parameter is None:
            return None
        # Its annotation may be for type checkers only.
        with suppress(NameError, PydanticUserError):
            hint = resolve_annotation(self._function, self._spare_parameter)
            if get_origin(hint) in (typing.Unpack, typing_extensions.Unpack):
                return TypeAdapter(get_args(hint)[0])
            return None if hint in (Any, object) else TypeAdapter(dict[str, hint])  # type: ignore[valid-type]
        return None

    @cached_property
    def _unproven(self) -> frozenset[str]:
        """The parameters for which even a number or a string may be read back as another value."""
        schema: Any = self._adapter.core_schema
        fields = schema.get("schema", schema).get("fields", {})
        return frozenset(
            name
            for name in self._named
            if name not in fields
            or "validation_alias" in fields[name]
            or not _keeps_scalars(fields[name]["schema"])
        )

    def _field(self, parameter: inspect.Parameter) -> Any:
        hint = resolve_annotation(self._function, parameter)
        if isinstance(parameter.default, FieldInfo):
            return Annotated[hint, parameter.default]
        return hint if parameter.default is parameter.empty else NotRequired[hint]


def _keeps_scalars(schema: Any) -> bool:
    """Whether validating a scalar a second time, from JSON, is sure to leave it as it is."""
    match schema:
        case {"type": "nullable" | "default", "schema": inner}:
            return _keeps_scalars(inner)
        case {"type": "union", "choices": choices} if schema.get("mode") != "left_to_right":
            return all(map(_keeps_scalars, choices))
        case {"type": "str" | "int" | "float" | "bool" | "none" | "any" | "literal"}:
            return not (schema.get("to_lower") or schema.get("to_upper"))
    return False


def _listed(values: dict[str, Any], function: str) -> dict[str, Any]:
    """Read out each `Iterable` argument, which pydantic validates only as it is used up."""
    listed = dict(values)
    for name, value in values.items():
        try:
            if type(value) is _LAZY:  # An endless one is cut where it is too large to store.
                listed[name] = list(islice(value, json_text.MAX_VALUE_BYTES // 2))
        except ValidationError as error:
            raise InvalidInput(f"{function}: wrong arguments: {name}.{explain(error)}") from None
    return listed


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


def unbound(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function inside any number of `partial`s."""
    while isinstance(function, partial):
        function = function.func
    return function


def resolve_annotation(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """Resolve the type of one parameter only.

    The other parameters' types may be importable only while type checking.
    """
    if parameter.annotation is parameter.empty:
        return Any
    function = unbound(function)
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
