"""A model that learns from a server's refusals which fields to do without.

Neither a host nor a deployment's name says which model is behind it, or how old the server is.
"""

import copy
import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from stepwell.agents.models.http.model import HttpModel
from stepwell.agents.models.message import Message
from stepwell.agents.models.model import ModelError
from stepwell.agents.models.reply import Reply
from stepwell.agents.models.request import Request

_NO_SUCH_FIELD = re.compile(
    r"unsupported|not support|unrecognized|unknown|unavailable|not permitted|not allowed",
    re.IGNORECASE,
)


class AdaptingModel(HttpModel):
    _DISPENSABLE: ClassVar[Mapping[str, str]]
    """The fields that have a substitute, each with a pattern for the refusals that name it."""

    _refused: frozenset[str] = frozenset()

    async def _answer(self, messages: Sequence[Message], request: Request) -> Reply:
        refused = self._refused
        try:
            return await super()._answer(messages, request)
        except ModelError as error:
            trial = copy.copy(self)
            trial._refused = refused
            if (field := trial._field_named_by(error, messages, request)) is None:
                raise
        trial._refused |= {field}
        reply = await trial._answer(messages, request)
        # Only an answer proves that the field was at fault.
        self._refused |= trial._refused
        return reply

    def _field_named_by(
        self, error: ModelError, messages: Sequence[Message], request: Request
    ) -> str | None:
        if error.status not in (400, 422) or not _NO_SUCH_FIELD.search(str(error)):
            return None
        sent = self.body(messages, request).keys() - self._refused
        named = (f for f, pattern in self._DISPENSABLE.items() if re.search(pattern, str(error)))
        return next((field for field in named if field in sent), None)
