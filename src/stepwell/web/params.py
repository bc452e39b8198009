"""The parameter types that the pages and the API calls share."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from stepwell.queue import checks

Id = Annotated[int, Field(ge=1, lt=2**63)]
Limit = Annotated[int, Field(ge=1, le=500)]
Text = Annotated[str, Field(min_length=1)]
Key = Annotated[str, AfterValidator(lambda key: checks.name("it", key, 512))]
"""A conversation's id or a run's."""
Name = Annotated[str, AfterValidator(lambda name: checks.name("it", name))]
Moment = Annotated[datetime, AfterValidator(lambda at: at if at.tzinfo else at.replace(tzinfo=UTC))]


class Params(BaseModel):
    """The path's parameters, with a GET's query or any other method's JSON body."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class ById(Params):
    id: Id
