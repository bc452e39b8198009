"""The arguments of a chunk worker's job, which are those of its item type."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError

from stepwell.errors import InvalidInput
from stepwell.queue.jobs.arguments import Arguments, read_back
from stepwell.queue.jobs.values import notes


def item_arguments(item_type: type) -> "ItemArguments":
    is_pydantic = hasattr(item_type, "__pydantic_fields__")
    return (_PydanticItemArguments if is_pydantic else ItemArguments)(item_type)


class ItemArguments(Arguments):
    def item(self, decoded: Mapping[str, Any]) -> Any:
        """Build the item from what `decode` returned."""
        try:
            return self._function(**decoded)
        except ValidationError as error:
            raise self._refusal(error) from None


class _PydanticItemArguments(ItemArguments):
    """Leaves validation to the item type. Its signature repeats its validators."""

    def item(self, decoded: Mapping[str, Any]) -> Any:
        return decoded["item"]

    def _validate(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if not self.takes_any and (unknown := given.keys() - self._named.keys()):
            self._refuse_options(given)
            raise InvalidInput(
                f"{self._name}: wrong arguments: {min(unknown)}: Extra inputs are not permitted"
            )
        return self._fields_of({"item": self._function(**given)}, given)

    def _read(self, text: str) -> dict[str, Any]:
        text, found = notes.detached(text)
        return {"item": notes.restored(read_back(self._item_adapter, text), found)}

    def _fields_of(self, decoded: dict[str, Any], names: Mapping[str, Any]) -> dict[str, Any]:
        item = decoded["item"]
        by_alias = {
            field.validation_alias: name
            for name, field in item.__pydantic_fields__.items()
            if isinstance(field.validation_alias, str)
        }
        return {name: getattr(item, by_alias.get(name, name), names[name]) for name in names}

    @cached_property
    def _unproven(self) -> frozenset[str]:
        return frozenset(self._named)

    @cached_property
    def _item_adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(cast(type, self._function))
