"""A page's filter as it was typed, so that a mistake is shown beside its field."""

import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, TypeVar, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from stepwell.errors import InvalidInput
from stepwell.web.params import Params

P = TypeVar("P", bound=Params)
T = TypeVar("T")

# Where Pydantic's own words would speak of parsing, or of types that a form does not have.
_ADVICE = {
    "int_parsing": "write a whole number",
    "int_parsing_size": "this number is too large",
    "less_than": "this number is too large",
    "bool_parsing": "write true or false",
    "datetime_from_date_parsing": "write a time that exists, such as 2030-01-31T09:00",
    "dict_type": 'write a JSON object, such as {"user_id": 7}',
    "extra_forbidden": "there is no such filter",
}


class FilterForm(Generic[P]):
    """A page that takes a `FilterForm[P]` in place of `P` is rendered whatever its query says."""

    def __init__(self, takes: type[P], query: Iterable[tuple[str, str]]) -> None:
        self.typed: dict[str, list[str]] = {}
        """The values of each field that was not left blank."""
        self.mistakes: dict[str, str] = {}
        """What is wrong, by field. A mistake that belongs to no one field is under ""."""
        for name, value in query:
            if value:
                self.typed.setdefault(name, []).append(value)
        self.params = self._checked(takes)
        """The parameters, with the default in place of each that has a mistake."""

    def query(self, *without: str) -> dict[str, list[str]]:
        """The filter for a link, without the place in the list and without these fields."""
        names = type(self.params).model_fields.keys() - {"cursor", "limit", *without}
        return {name: values for name, values in self.typed.items() if name in names}

    async def find(self, search: Callable[[P], Awaitable[T]]) -> T | None:
        """Searches, unless there is a mistake. What the search refuses becomes a mistake too."""
        if self.mistakes:
            return None
        try:
            return await search(self.params)
        except InvalidInput as error:
            named = (word for word in re.findall(r"\w+", str(error))[:3] if word in self.typed)
            self.mistakes[next(named, "")] = str(error)
            return None

    def _checked(self, takes: type[P]) -> P:
        given: dict[str, Any] = {}
        for name, values in self.typed.items():
            field = takes.model_fields.get(name)
            if field and get_origin(field.annotation) is list:
                given[name] = values
            elif len(values) == 1:
                given[name] = values[0]
            else:
                self.mistakes[name] = "it was given twice"
        while given:
            try:
                return takes.model_validate(given)
            except ValidationError as error:
                for problem in error.errors():
                    name = str(problem["loc"][0]) if problem["loc"] else ""
                    self.mistakes.setdefault(name, _advice(problem))
                rest = {name: value for name, value in given.items() if name not in self.mistakes}
                given = rest if len(rest) < len(given) else {}
        return takes()


def _advice(problem: ErrorDetails) -> str:
    said = problem["msg"].removeprefix("Value error, ")
    return _ADVICE.get(problem["type"]) or re.sub(r"^(Input|String) should", "it must", said)
