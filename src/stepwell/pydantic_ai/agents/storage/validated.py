"""Reading back a value that has been validated already, and must not be changed a second time."""

from functools import cache, partial
from typing import Any

from pydantic import BaseModel, RootModel, TypeAdapter
from pydantic_core import SchemaValidator, core_schema

_AROUND_A_SCHEMA = ("function-before", "function-after", "function-wrap")


@cache
def without_validators(adapter: TypeAdapter[Any]) -> SchemaValidator:
    """Reads the same type. Pydantic's own validators stay, since some build its values."""
    return SchemaValidator(_bare(adapter.core_schema))


def _bare(schema: Any) -> Any:
    if isinstance(schema, list | tuple):
        return type(schema)(map(_bare, schema))
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "model":  # Its class would bring its own validator back.
        make = partial(_construct, schema["cls"])
        inner = _bare(schema["schema"])
        return core_schema.no_info_after_validator_function(make, inner, ref=schema.get("ref"))
    if schema.get("type") in _AROUND_A_SCHEMA:
        module = getattr(schema["function"]["function"], "__module__", None) or ""
        if module.partition(".")[0] != "pydantic":
            ref = {"ref": schema["ref"]} if "ref" in schema else {}
            return _bare({**schema["schema"], **ref})
    return {key: _bare(each) for key, each in schema.items()}


def _construct(kind: type[BaseModel], read: Any) -> BaseModel:
    if issubclass(kind, RootModel):
        return kind.model_construct(read)
    fields, extra, given = read
    return kind.model_construct(given, **fields, **(extra or {}))
