"""Lets a user's model class offer tools as the built-in models do."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

from stepwell.agents.models.message import Message
from stepwell.agents.models.reply import Reply
from stepwell.agents.models.request import Request
from stepwell.agents.models.schemas.names import as_declared, as_offered
from stepwell.agents.models.schemas.rules import rules_for
from stepwell.agents.models.schemas.tools import tool_fields
from stepwell.agents.models.tool_spec import ToolSpec


class FittedTools:
    """The tools of a request, with schemas and parameter names that the named model accepts."""

    def __init__(self, request: Request, model: str) -> None:
        self._declared, self._rules = request, rules_for(None, model)
        self.request: Request = replace(request, tools=tuple(map(self._fitted, request.tools)))
        """The request to send."""

    def as_offered(self, messages: Sequence[Message]) -> list[Message]:
        """Returns the transcript with its calls' arguments named as the model knows them."""
        return list(as_offered(messages, self._declared, self._rules))

    def as_declared(self, reply: Reply) -> Reply:
        """Returns the reply with its calls' arguments named as their tools declare them."""
        return as_declared(reply, self._declared, self._rules)

    def _fitted(self, tool: ToolSpec) -> ToolSpec:
        fields = tool_fields(tool, self._rules, "parameters", None)
        schema = deepcopy(fields["parameters"])  # The fitted schema is shared between calls.
        return replace(tool, description=fields.get("description", ""), parameters=schema)
