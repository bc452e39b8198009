"""Building `UIMessage`s from events. Streams and the history both show what is built here."""

from collections import deque
from typing import Any, NamedTuple

from stepwell.agents import Approval, Event, Message, ToolCall
from stepwell.agents.visibility.end_users import OUT_OF_ORDER
from stepwell.web.chat_app.ai_sdk.parts import FileUrl, Part, file_parts, output_of, tool_part
from stepwell.web.chat_app.runs import Answer

_FAILED = "The tool call failed."


class _Call(NamedTuple):
    key: str
    call: ToolCall
    data: list[object]
    """What the call has emitted before its turn to be shown."""


class AssistantMessage:
    """All that the agent does in answer to one message.

    A reply's calls are shown one at a time, as their results come in order, and so are questions
    to the user. The SDK sends a user's decision only once every other call of the last step has
    its result, and a later call's result cannot come before the decision.

    If the calls may run in another order, the first could be waiting for a later one's decision.
    So none is shown as running, and each question is shown as it comes.
    """

    def __init__(self, answer: Answer, file_url: FileUrl) -> None:
        self.id = message_id(answer)
        self.parts: dict[str, Part] = {}
        """By a key that is the same on every reading. A part is replaced, never changed."""
        self.asked: list[Message] = []
        """The user's messages that this answers, unless they are hidden."""
        self.copied: list[dict[str, Any]] = []
        """In a fork, the `UIMessage`s before its last message from the user."""
        self.ending: Event | None = None
        self.question: Approval | None = None
        """The approval that the user is being asked for."""
        self._answer = answer
        self._file_url = file_url
        self._calls: deque[_Call] = deque()
        self._approvals: dict[str, Approval] = {}
        """The user's approvals and the operators' refusals, until their calls have results."""
        self._partial: str | None = None
        self._data = 0
        self._is_out_of_order = False

    @property
    def metadata(self) -> dict[str, Any] | None:
        """A run that has ended never changes, so its id stamps the chat up to this answer."""
        if self.ending is None:
            return None
        stamp = {"stamp": self.ending.run_id}
        if not self.is_cut_short:
            return stamp
        return {**stamp, "state": self.ending.state, "notice": self.ending.text}

    @property
    def is_cut_short(self) -> bool:
        return self.ending is not None and self.ending.state in ("failed", "cancelled")

    @property
    def is_at_rest(self) -> bool:
        return self.ending is not None or self.question is not None

    @property
    def is_void(self) -> bool:
        """Whether it has ended with nothing to show: no user's message, no part and no failure."""
        if self.ending is None or self.asked or self.parts:
            return False
        return self.ending.state != "failed"

    def to_json(self) -> dict[str, Any]:
        message = {"id": self.id, "role": "assistant", "parts": list(self.parts.values())}
        return message if self.metadata is None else {**message, "metadata": self.metadata}

    def add(self, event: Event) -> None:
        if not self._answer.has(event.run_id):
            return
        key = event.message_id or ""
        match event.type:
            case "text":
                self._begin_step(key)
                text = self.parts.get(key, {}).get("text", "") + event.text
                self.parts[key] = {"type": "text", "text": text, "state": "streaming"}
            case "reset":
                self._drop_text(key)
            case "message" if event.message.role == "user":
                if self.parts and self._answer.last.is_fork:
                    self._set_aside()
                self.asked.append(event.message)
            case "message" if event.message.role == "assistant":
                self._begin_step(key)
                self._is_out_of_order = OUT_OF_ORDER in (event.message.marks or ())
                self._partial = key if event.message.partial else None
                if key in self.parts:
                    self.parts[key] = {**self.parts[key], "state": "done"}
            case "tool_call":
                # Providers may repeat a call's id, and the SDK tells parts apart by it.
                self._calls.append(_Call(f"{key}.call-{len(self._calls)}", event.call, []))
            case "tool_result" if self._calls:
                self._add_result(event.message, event.call)
            case "data":
                emitter = next((it for it in self._calls if it.call.id == event.call_id), None)
                if emitter is None:
                    self._add_data(event.data)
                else:
                    emitter.data.append(event.data)
            case "approval_requested" | "approval_decided":
                self._add_approval(event.approval)
            case "run_ended":
                self._end_run(event)
        self._show_open_call()

    def _add_approval(self, approval: Approval) -> None:
        """A call that an operator decides shows as running, unless it is refused."""
        is_refused = approval.state not in ("pending", "approved")
        if approval.approver == "user" or (is_refused and self._has_call_of(approval)):
            self._approvals[approval.id] = approval

    def _has_call_of(self, approval: Approval) -> bool:
        return any(_holds(approval, it.call) for it in self._calls)

    def _set_aside(self) -> None:
        self.copied += [user_json(message, self._file_url) for message in self.asked]
        self.copied.append({**self.to_json(), "id": f"{self.id}-{len(self.copied)}"})
        self.asked, self.parts = [], {}

    def _end_run(self, event: Event) -> None:
        self._calls.clear()
        if event.run_id == self._answer.last.id:
            self.ending = event
        elif self._partial is not None:  # The run that resumes this one writes that reply again.
            self._drop_text(self._partial)

    def _add_data(self, value: object) -> None:
        self._data += 1
        key = f"data-{self._data}"
        self.parts[key] = {"type": "data-event", "id": key, "data": value}

    def _begin_step(self, key: str) -> None:
        self.parts.setdefault(f"{key}.step", {"type": "step-start"})

    def _drop_text(self, key: str) -> None:
        self.parts.pop(key, None)
        self.parts.pop(f"{key}.step", None)

    def _show_open_call(self) -> None:
        self.question = None
        if self._calls:
            first = self._calls[0]
            if not self._is_out_of_order:
                self._show_call(first)
            for value in first.data:
                self._add_data(value)
            first.data.clear()
        for approval in [it for it in self._approvals.values() if it.approver == "user"]:
            held = next((it for it in self._calls if _holds(approval, it.call)), None)
            if held is None:
                self._show_apart(approval)
            elif self._is_out_of_order:
                self._show_call(held)

    def _show_call(self, shown: _Call) -> None:
        key, call, _ = shown
        approval = next((it for it in self._approvals.values() if _holds(it, call)), None)
        self._show(key, tool_part(key, call, approval), approval)

    def _show_apart(self, approval: Approval) -> None:
        """A sub-agent's call has no part yet, and its result is not for the user."""
        if approval.id not in self.parts and not self._is_out_of_order:
            if self.question is not None:
                return
            self._begin_step(approval.id)
        part = tool_part(approval.id, ToolCall(approval.tool), approval)
        if approval.state == "approved":
            part |= {"state": "output-available", "output": None}
        self._show(approval.id, part, approval)

    def _show(self, key: str, part: Part, approval: Approval | None) -> None:
        if self.parts.get(key) != part:
            self.parts[key] = part
        if approval is None:
            return
        if approval.state == "pending":
            self.question = approval
        if approval.details is not None:  # No field of a call's part can be streamed for these.
            key, data = f"{key}.details", {"approvalId": approval.id, "details": approval.details}
            self.parts.setdefault(key, {"type": "data-approval", "id": key, "data": data})

    def _add_result(self, result: Message, edited: ToolCall | None) -> None:
        self._show_call(self._calls[0])
        key, call, _ = self._calls.popleft()
        self._approvals = {id: it for id, it in self._approvals.items() if not _holds(it, call)}
        if edited is not None:
            self.parts[key] = {**self.parts[key], "input": edited.arguments}
        part = self.parts[key]
        if not result.is_error:
            self.parts[key] = {
                **part,
                "state": "output-available",
                "output": output_of(result.text),
            }
        elif part["state"] != "output-denied":
            self.parts[key] = {**part, "state": "output-error", "errorText": _FAILED}
        for index, file in enumerate(file_parts(result.files, self._file_url)):
            # The SDK drops any other field of a file that is streamed.
            file["providerMetadata"] = {"stepwell": {"filename": file.pop("filename")}}
            self.parts[f"{key}.file-{index}"] = file


def message_id(answer: Answer) -> str:
    return f"{answer.id}.answer"


def user_json(message: Message, file_url: FileUrl) -> dict[str, Any]:
    text = [{"type": "text", "text": message.text}] if message.text else []
    return {"id": message.id, "role": "user", "parts": file_parts(message.files, file_url) + text}


def _holds(approval: Approval, call: ToolCall) -> bool:
    return (approval.call_id, approval.tool) == (call.id, call.name)
