"""What a model is given beside the transcript."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from stepwell.agents.models.tool_spec import ToolLike, ToolSpec, as_tool_spec
from stepwell.errors import InvalidInput


@dataclass(frozen=True, slots=True, init=False)
class Request:
    """The instructions and the tools of one call. A tool is a ToolSpec, a dict or a function."""

    instructions: str | None
    tools: tuple[ToolSpec, ...]
    output_schema: dict[str, Any] | None
    """A JSON schema of an object, for the reply's text. Not every server enforces it."""
    max_tokens: int | None
    """The most tokens that the reply may use. If the model has a limit too, the lower applies."""
    resend: bool
    """Whether to resend the request at once if the connection drops.

    It may then be billed twice.
    """
    accept_any: bool
    """Whether a reply of your own model comes back as it is, for the caller to judge.

    By default an agent drops reasoning from its text, and takes an empty one for a failed call.
    """

    def __init__(
        self,
        instructions: str | None = None,
        tools: Iterable[ToolLike] = (),
        *,
        output_schema: Mapping[str, Any] | None = None,
        max_tokens: int | None = None,
        resend: bool = True,
        accept_any: bool = False,
    ) -> None:
        if not isinstance(instructions, str | None):
            raise InvalidInput(f"instructions must be a str, not {type(instructions).__name__}")
        if not isinstance(output_schema, Mapping | None):
            raise InvalidInput("output_schema must be a dict, such as Type.model_json_schema()")
        if not (max_tokens is None or (type(max_tokens) is int and max_tokens > 0)):
            raise InvalidInput(f"max_tokens must be a positive integer, not {max_tokens!r}")
        assign = object.__setattr__
        assign(self, "instructions", instructions)
        assign(self, "tools", tuple(map(as_tool_spec, tools)))
        assign(self, "output_schema", None if output_schema is None else dict(output_schema))
        assign(self, "max_tokens", max_tokens)
        assign(self, "resend", resend)
        assign(self, "accept_any", accept_any)

    def output_limit(self, models_own: int | None) -> int | None:
        """Returns the lower of `max_tokens` and the model's own limit. None means no limit."""
        return min(filter(None, (self.max_tokens, models_own)), default=None)
