"""A run's typed result: its schema for the model, and its parsing and storage."""

import json
import re
from functools import cached_property
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic_core import SchemaError

from stepwell.agents.errors import StepMisuse
from stepwell.errors import ConfigError, InvalidInput
from stepwell.queue import json_text
from stepwell.queue.jobs.arguments import explain, read_back

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class Output:
    """An agent's output type. A value that does not fit raises InvalidInput, naming the fields."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            schema = _with_root_inlined(self._adapter.json_schema())
        except (PydanticUserError, SchemaError):
            raise ConfigError(
                f"output must be a type that has a JSON schema, such as a pydantic model or a "
                f"dataclass, not {kind!r}"
            ) from None
        # Providers take only the schema of an object.
        self._is_boxed = schema.get("type") != "object"
        self.schema = self._box.json_schema() if self._is_boxed else schema

    def from_answer(self, text: str) -> Any:
        """Parse an answer. Servers that do not enforce a schema often put it in a code block."""
        text = fenced[1] if (fenced := _FENCED.fullmatch(text.strip())) else text
        if self._is_boxed:
            return self._stored(_read(self._box, text).value)
        return self._stored(_read(self._adapter, text))

    def from_value(self, value: object) -> Any:
        return self._stored(_read(self._adapter, json_text.encode(value, "the run's output")))

    def from_stored(self, stored: Any) -> Any:
        return _read(self._adapter, json_text.dumps(stored))

    def _stored(self, value: object) -> Any:
        """Return `value` as plain JSON values, after checking that they can be read back."""
        stored = json.loads(json_text.encode(value, "the run's output"))
        try:
            self.from_stored(stored)
        except InvalidInput as error:  # The type is at fault, so another answer would not help.
            raise StepMisuse(f"the output type does not read back its own JSON: {error}") from None
        return stored

    @cached_property
    def _box(self) -> TypeAdapter[Any]:
        return TypeAdapter(create_model("Answer", value=(self._kind, ...)))


def _read(adapter: TypeAdapter[Any], text: str) -> Any:
    try:
        return read_back(adapter, text)
    except ValidationError as error:
        raise InvalidInput(explain(error)) from None
    except ValueError:  # Python's parser refuses a number of thousands of digits.
        raise InvalidInput("Invalid JSON: a number is too long") from None


def _with_root_inlined(schema: dict[str, Any]) -> dict[str, Any]:
    """Inline the root definition, since a recursive type's schema is only a reference to it."""
    if "$ref" not in schema:
        return schema
    return {**schema["$defs"][schema["$ref"].rpartition("/")[2]], "$defs": schema["$defs"]}
