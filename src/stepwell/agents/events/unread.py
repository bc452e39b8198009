"""The rows of one run that a reader has yet to see, as the SQL function `unread_of` gives them."""

from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from stepwell.agents.models import Message
from stepwell.agents.runs.store import RunSummary


class Change(NamedTuple):
    """An approval's request, or its decision."""

    number: int
    is_decision: bool
    row: Mapping[str, Any]


class Emitted(NamedTuple):
    number: int
    position: int
    call: int | None
    value: Any


class UnreadRun:
    def __init__(self, run: Mapping[str, Any], after_change: int) -> None:
        self.id: str = run["id"]
        self.number: int = run["number"]
        self.summary = RunSummary.read(run["summary"])
        self.output: Any = run["output"]
        self.first_position: int = run["first_position"]
        self.length: int | None = run["length"]
        """None if the run never began."""
        self.withheld: list[int] = run["withheld"]
        self.draft: list[tuple[int, int, str]] = run["draft"] or []
        self.is_with_guard = self.summary.state == "running" and run["guarded"] is True
        self.waits = run["waits"] is True
        """Whether it waits for its tenant's cap. This is read only for end users."""
        self.may_wait = run["waits"] is not None
        self.inherited_id: str | None = None
        """The id of the first message, if that is a message of a run that this one resumes."""
        self.emitted = deque(Emitted(*row) for row in run["emitted"] or ())
        self.has_more_emitted: bool = run["more_emitted"]
        self.changes = deque(
            sorted(
                Change(row[column], column == "decided_as", row)
                for row in run["approvals"] or ()
                for column in ("asked_as", "decided_as")
                if (row[column] or 0) > after_change
            )
        )
        self._bodies = run["messages"] or {}
        self._is_guarded = run["guarded"] is True
        self._refused: list[int] = run["refused"] or []
        if inherited := run["inherited"]:
            self.first_position -= 1
            self.inherited_id, body = inherited
            self._bodies[str(self.first_position)] = body
        self._last_reply = run["last_reply"]
        self._caller = run["caller"] and (run["caller"][0], Message.from_json(run["caller"][1]))

    def read(self, position: int) -> Message | None:
        """The message at `position`, if the rows have it. Call this in the order of positions."""
        if (body := self._bodies.get(str(position))) is None:
            return None
        message = Message.from_json(body)
        if message.role == "assistant":
            self._caller = position, message
        elif message.role == "tool" and message.call_id is None:
            # The database writes a cancelled call's result without the call.
            reply, index = self.caller_of(position)
            return Message.tool(reply.tool_calls[index], message.text, is_error=True)
        return message

    def has_passed(self, position: int) -> bool:
        """Whether this run has let the user's message at `position` pass."""
        # An inherited message counts as refused until the run that has passed it ends.
        is_inherited = self.inherited_id is not None and position == self.first_position
        return not self._is_guarded and (is_inherited or position not in self._refused)

    def caller_of(self, position: int) -> tuple[Message, int]:
        """The reply whose call has its result at `position`, and the index of that call."""
        reply_at, reply = self._caller
        return reply, position - reply_at - 1

    def may_release(self, position: int) -> bool:
        """A check can release only the last reply, and a draft means that another is coming."""
        return self.summary.state == "running" and self._last_reply == position and not self.draft
