"""The entries of a transcript, in a form that belongs to no provider."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self, get_args

from stepwell.agents.models.attachment import Attachment, FileReference
from stepwell.errors import InvalidInput

Role = Literal["user", "assistant", "tool", "note"]
"""Who a message is from. A "note" is text for the model that the end user did not write."""
_ROLES = frozenset(get_args(Role))


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool. Answer it with `Message.tool(call, text)`."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    id: str = ""
    raw_arguments: str | None = None
    """The provider's own string, which goes back exactly as it came."""
    problem: str | None = None
    """Why the arguments could not be read. Tell the model this, and do not run the tool."""

    def __post_init__(self) -> None:
        _require(str, self.name, "a tool call's name")
        _require(dict, self.arguments, "a tool call's arguments")
        _require(str, self.id, "a tool call's id")

    def to_json(self) -> dict[str, Any]:
        """Returns the form for storage, which `from_json` reads."""
        stored = {"name": self.name, "arguments": self.arguments, "id": self.id}
        if self.raw_arguments is not None:
            stored["raw_arguments"] = self.raw_arguments
        if self.problem is not None:
            stored["problem"] = self.problem
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Rebuilds a call from the result of `to_json`."""
        return cls(
            stored["name"],
            stored["arguments"],
            stored["id"],
            stored.get("raw_arguments"),
            stored.get("problem"),
        )


@dataclass(frozen=True, slots=True)
class Native:
    """What a provider sent beside text and calls, such as reasoning and its signature."""

    provider: str
    model: str
    blocks: dict[str, Any]
    """Sent back unchanged to the same provider and model, and to no other.

    With a true "bound_to_history", they are dropped once the messages before them have changed.
    """


@dataclass(frozen=True, slots=True)
class Message:
    """One entry of a transcript. A note is for the model, not for the end user."""

    role: Role
    text: str = ""
    tool_calls: Sequence[ToolCall] = ()
    call_id: str | None = None
    tool_name: str | None = None
    is_error: bool = False
    native: Native | None = None
    attachments: Sequence[Attachment] = ()
    partial: bool = False
    """True for a reply that was stopped before its end."""
    marks: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)
    """The runtime's own annotations, which are stored but never sent to a model."""
    id: str | None = field(default=None, compare=False, repr=False)
    """Set only in what is read with `audience="user"`, where it is the same on every reading."""
    files: Sequence[FileReference] = field(default=(), repr=False)
    """Set only in what is read with `audience="user"`, in place of `attachments`."""

    def __post_init__(self) -> None:
        if self.role not in _ROLES:
            raise InvalidInput(f"a message's role is one of {get_args(Role)}, not {self.role!r}")
        _require(str, self.text, "a message's text")
        if type(self.tool_calls) is not tuple:
            object.__setattr__(self, "tool_calls", tuple(self.tool_calls))
        for call in self.tool_calls:
            _require(ToolCall, call, "each of a message's tool calls")
        if self.attachments != ():
            self._check_attachments()
        if self.files != ():
            object.__setattr__(self, "files", tuple(self.files))

    def _check_attachments(self) -> None:
        _require(Sequence, self.attachments, "a message's attachments")
        object.__setattr__(self, "attachments", tuple(self.attachments))
        for attachment in self.attachments:
            _require(Attachment, attachment, "each of a message's attachments")
        if self.attachments and self.role == "assistant":
            raise InvalidInput("providers take no attachments in an assistant message")

    @classmethod
    def user(cls, text: str, attachments: Sequence[Attachment] = ()) -> Self:
        """Makes a message from the end user."""
        return cls("user", text, attachments=attachments)

    @classmethod
    def assistant(
        cls, text: str, tool_calls: Sequence[ToolCall] = (), *, partial: bool = False
    ) -> Self:
        """Makes a message from the model. `partial` marks a reply that was stopped early."""
        return cls("assistant", text, tool_calls, partial=partial)

    @classmethod
    def note(cls, text: str, attachments: Sequence[Attachment] = ()) -> Self:
        """Makes a note: a message for the model that is not meant for the end user."""
        return cls("note", text, attachments=attachments)

    @classmethod
    def tool(
        cls,
        call: ToolCall,
        text: str,
        *,
        is_error: bool = False,
        attachments: Sequence[Attachment] = (),
    ) -> Self:
        """Makes the result of `call`. Set `is_error` if `text` describes a failure."""
        return cls("tool", text, (), call.id, call.name, is_error, attachments=attachments)

    def to_json(self) -> dict[str, Any]:
        """Returns the form for storage, which leaves out every field that has its default."""
        stored: dict[str, Any] = {"role": self.role}
        if self.text:
            stored["text"] = self.text
        if self.tool_calls:
            stored["tool_calls"] = [call.to_json() for call in self.tool_calls]
        if self.call_id is not None:
            stored["call_id"] = self.call_id
        if self.tool_name is not None:
            stored["tool_name"] = self.tool_name
        if self.is_error:
            stored["is_error"] = True
        if native := self.native:
            stored["native"] = {
                "provider": native.provider,
                "model": native.model,
                "blocks": native.blocks,
            }
        if self.attachments:
            stored["attachments"] = [attachment.to_json() for attachment in self.attachments]
        if self.partial:
            stored["partial"] = True
        if self.marks:
            stored["marks"] = dict(self.marks)
        if self.id is not None:
            stored["id"] = self.id
        if self.files:
            stored["files"] = [asdict(file) for file in self.files]
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Rebuilds a message from the result of `to_json`."""
        calls, native = stored.get("tool_calls"), stored.get("native")
        attached = stored.get("attachments")
        return cls(
            stored["role"],
            stored.get("text", ""),
            tuple(map(ToolCall.from_json, calls)) if calls else (),
            stored.get("call_id"),
            stored.get("tool_name"),
            stored.get("is_error", False),
            Native(native["provider"], native["model"], native["blocks"]) if native else None,
            tuple(Attachment(**fields) for fields in attached) if attached else (),
            stored.get("partial", False),
            stored.get("marks"),
        )


def _require(kind: type, value: object, what: str) -> None:
    if not isinstance(value, kind):
        raise InvalidInput(f"{what} must be a {kind.__name__}, not {type(value).__name__}")
