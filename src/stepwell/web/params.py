"""The parameter types that the pages and the API calls share."""

import re
from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from stepwell.queue import checks

Id = Annotated[int, Field(ge=1, lt=2**63)]
Limit = Annotated[int, Field(ge=1, le=500)]
Text = Annotated[str, Field(min_length=1)]
Key = Annotated[str, AfterValidator(lambda key: checks.name("it", key, 512))]
"""A conversation's id or a run's."""
Name = Annotated[str, AfterValidator(lambda name: checks.name("it", name))]


def _dated(value: object) -> object:
    """Pydantic would read any number as Unix seconds, even one such as 2030 or 20300131."""
    if re.fullmatch(r"[0-9]{8}", text := str(value)):
        return f"{text[:4]}-{text[4:6]}-{text[6:]}"
    if re.match(r"[0-9]{4}-|[0-9]{9}", text):
        return value
    raise ValueError("write a date such as 2030-01-31, or a time such as 2030-01-31T09:00:00Z")


def _zoned(at: datetime) -> datetime:
    checks.moment("it", at := at if at.tzinfo else at.replace(tzinfo=UTC))
    return at


Moment = Annotated[datetime, BeforeValidator(_dated), AfterValidator(_zoned)]


class Params(BaseModel):
    """The path's parameters, with a GET's query or any other method's JSON body."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class ById(Params):
    id: Id
