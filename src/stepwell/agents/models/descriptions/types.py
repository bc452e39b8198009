"""Puts in a type's JSON schema the descriptions that pydantic leaves out."""

import ast
import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema
from typing_extensions import Doc

from stepwell.agents.models.descriptions.texts import described
from stepwell.agents.models.wire import Json


class Described(GenerateJsonSchema):
    """Adds the docstrings of classes and of their attributes, and the texts in `Annotated`."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        origin = schema["cls"].__pydantic_generic_metadata__["origin"]
        written = described(super().model_schema(schema), own_docstring(origin) if origin else "")
        return _with_fields_described(written, schema)

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> JsonSchemaValue:
        return _with_fields_described(super().typed_dict_schema(schema), schema)

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        written = described(super().dataclass_schema(schema), own_docstring(schema["cls"]))
        return _with_fields_described(written, schema)

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        written = super().generate_inner(schema)
        # pydantic would overwrite a description that `enum_schema` gave.
        if members := _members(schema.get("cls") or schema.get("function")):
            definition = self.resolve_ref_schema(written)
            if members not in definition.get("description", ""):
                definition |= described(definition, members)
        return written


def texts_in(hint: object) -> Iterator[str]:
    """Yields the strings and the `Doc`s with which a type, or any part of it, is annotated."""
    if get_origin(hint) is Annotated:
        hint, *extras = get_args(hint)
        for extra in extras:
            if isinstance(extra, str | Doc):
                yield inspect.cleandoc(extra if isinstance(extra, str) else extra.documentation)
        yield from texts_in(hint)
    elif type(hint).__name__ == "TypeAliasType":
        # Only its outermost texts are read, since an alias may refer to itself.
        extras = getattr(getattr(hint, "__value__", None), "__metadata__", [])
        yield from texts_in(Annotated[Any, None, *extras])
    else:
        for part in get_args(hint):
            yield from texts_in(part)


def own_docstring(kind: type) -> str:
    """A class without a docstring may be given its signature as one, which is left out."""
    text = inspect.cleandoc(kind.__doc__ or "")
    return "" if re.fullmatch(rf"{re.escape(kind.__name__)}\(.*\)", text) else text


def _members(kind: object) -> str:
    """Describes the members of an enum or a named tuple, which have no schemas of their own."""
    if not (isinstance(kind, type) and issubclass(kind, Enum | tuple)):
        return ""
    texts = _attribute_docstrings(kind)
    if issubclass(kind, Enum):
        return "\n".join(f"{each.value}: {texts[each.name]}" for each in kind if each.name in texts)
    said = [(name, text) for name, hint in _hints(kind).items() for text in texts_in(hint)]
    lines = [f"{name}: {text}" for name, text in (*said, *texts.items())]
    return "\n".join([own_docstring(kind), *lines]).strip()


def _with_fields_described(written: Json, schema: Mapping[str, Any]) -> Json:
    if (kind := schema.get("cls")) is None:
        return written
    hints, docstrings = _hints(kind), _attribute_docstrings(kind)
    if schema.get("root_model"):
        return described(written, *texts_in(hints.get("root")), docstrings.get("root", ""))
    properties = written.get("properties", {})
    for name, field in _fields(schema).items():
        alias = field.get("validation_alias", [])
        keys = [alias] if isinstance(alias, str) else [p[0] for p in alias if isinstance(p, list)]
        if key := next((key for key in (*keys, name) if key in properties), None):
            texts = (*texts_in(hints.get(name)), docstrings.get(name, ""))
            properties[key] = described(properties[key], *texts)
    return written


def _fields(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    while "fields" not in schema or schema["type"] == "dataclass":
        if "schema" not in schema:
            return {}
        schema = schema["schema"]
    fields = schema["fields"]
    return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}


def _hints(kind: type) -> dict[str, Any]:
    fields: dict[str, FieldInfo] = getattr(kind, "__pydantic_fields__", {})
    if fields:
        return {name: field.rebuild_annotation() for name, field in fields.items()}
    with suppress(NameError):  # It names a class that is local to a function.
        return get_type_hints(kind, include_extras=True)
    return dict(kind.__annotations__)


def _attribute_docstrings(kind: type) -> dict[str, str]:
    """Returns the strings that stand under the attributes of a class and of its bases."""
    # A TypedDict keeps its bases only in `__orig_bases__`.
    bases = (*kind.__bases__, *vars(kind).get("__orig_bases__", ()))
    texts: dict[str, str] = {}
    for base in reversed(bases):
        if isinstance(base, type) and base.__module__ not in ("builtins", "enum", "pydantic.main"):
            texts |= _attribute_docstrings(base)
    return texts | _written_in(kind)


@lru_cache(maxsize=1024)
def _written_in(kind: type) -> dict[str, str]:
    try:
        source = inspect.getsource(kind)
        tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    except (OSError, TypeError, SyntaxError):  # The class has no source.
        return {}
    body = next((node.body for node in ast.walk(tree) if isinstance(node, ast.ClassDef)), [])
    texts = {}
    for statement, following in pairwise(body):
        match statement, following:
            case (
                ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]),
                ast.Expr(ast.Constant(str(text))),
            ):
                texts[name] = inspect.cleandoc(text)
    return texts
