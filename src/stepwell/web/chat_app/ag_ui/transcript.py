"""A conversation as AG-UI's messages, built from an end user's events."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any

from stepwell.agents.approvals.approval import Approval
from stepwell.agents.events.event import Event
from stepwell.agents.models import Message, ToolCall
from stepwell.web.chat_app.ag_ui.run_input import receipt

Json = dict[str, Any]

ACTIVITY_TYPES = ("data", "approval", "waiting")
_FAILED = "The call failed or was not allowed."
_REFUSED = "The call was not allowed."
_WAIT_ID = "stepwell.waiting"
_ANSWER_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}},
    "required": ["approved"],
}


class Transcript:
    """Snapshots and streamed events both come from here, so they agree on every id."""

    def __init__(self, file_url: Callable[[str], str]) -> None:
        self.messages: dict[str, Json] = {}
        self.interrupts: dict[str, Json] = {}
        """The open approvals that are addressed to the user."""
        self._file_url = file_url
        self._waiting: dict[str, Json] = {}
        """The calls that have no result, by the provider's id."""
        self._refusals: dict[str, str] = {}
        """The state of each approval that was not given, by the client's id for its call."""
        self._emitted: Counter[str] = Counter()

    def add(self, event: Event) -> Json | None:
        """Returns the message that the event has added, changed or removed."""
        reply_id = event.message_id or ""
        match event.type:
            case "text":
                reply = self._reply(reply_id)
                reply["content"] = reply.get("content", "") + event.text
                return reply
            case "reset":
                return self.messages.pop(reply_id, None)
            case "message" if event.message.role == "user":
                content, metadata = self._content(event.message), receipt(event.message.id)
                return self._put(event.message.id, "user", content=content, metadata=metadata)
            case "message":
                reply = self._reply(reply_id)
                if event.message.partial:
                    reply["metadata"] = {"partial": True}
                return reply
            case "tool_call":
                return self._add_call(self._reply(reply_id), event.call)
            case "tool_result":
                return self._add_result(event.message, event.call)
            case "data":
                self._emitted[event.run_id] += 1
                data_id = f"{event.run_id}.data.{self._emitted[event.run_id]}"
                value = {"value": event.data, **self._bound_to(event.call_id)}
                return self._put(data_id, "activity", activityType="data", content=value)
            case "approval_requested" | "approval_decided":
                return self._add_approval(event.approval)
            case "waiting" if event.text:
                notice = {"notice": event.text}
                return self._put(_WAIT_ID, "activity", activityType="waiting", content=notice)
            case "waiting":
                return self.messages.pop(_WAIT_ID, None)
            case "run_ended":
                self.interrupts.clear()
        return None

    def _put(self, message_id: str | None, role: str, **fields: object) -> Json:
        assert message_id is not None
        message = self.messages[message_id] = {"id": message_id, "role": role, **fields}
        return message

    def _reply(self, message_id: str) -> Json:
        return self.messages.get(message_id) or self._put(message_id, "assistant")

    def _add_call(self, reply: Json, call: ToolCall) -> Json:
        """A provider may use an id again in a later reply, which a client takes for one call."""
        calls = reply.setdefault("toolCalls", [])
        calls.append(
            {"id": f"{reply['id']}.{len(calls)}", "type": "function", "function": _function(call)}
        )
        self._waiting[call.id] = calls[-1]
        return reply

    def _add_result(self, message: Message, edited: ToolCall | None) -> Json | None:
        if (call := self._waiting.pop(message.call_id or "", None)) is None:
            return None
        if edited is not None:
            call["function"] = _function(edited)
        result = self._put(
            message.id, "tool", toolCallId=call["id"], content=self._content(message)
        )
        if message.is_error and (state := self._refusals.get(call["id"])):
            result.update(error=_REFUSED, metadata={"isError": True, "approval": state})
        elif message.is_error:
            result.update(error=_FAILED, metadata={"isError": True})
        return result

    def _add_approval(self, approval: Approval) -> Json | None:
        bound = self._bound_to(approval.call_id, approval.tool)
        state = approval.reason or approval.state
        if bound and state not in ("pending", "approved"):
            self._refusals[bound["toolCallId"]] = state
        if approval.approver != "user":
            content = {"tool": approval.tool, "state": state, **bound}
            return self._put(approval.id, "activity", activityType="approval", content=content)
        if approval.state != "pending":
            self.interrupts.pop(approval.id, None)
            return None
        details = {} if approval.details is None else {"details": approval.details}
        self.interrupts[approval.id] = {
            "id": approval.id,
            "reason": "tool_call" if bound else "confirmation",
            "message": f"Allow {approval.tool}?",
            "responseSchema": _ANSWER_SCHEMA,
            "metadata": {"tool": approval.tool, "arguments": approval.arguments, **details},
            **bound,
            **({"expiresAt": approval.expires_at.isoformat()} if approval.expires_at else {}),
        }
        return None

    def _bound_to(self, call_id: str | None, tool: str | None = None) -> Json:
        """A sub-agent's call is not in this conversation, though one here may have the same id."""
        call = self._waiting.get(call_id or "")
        if call is None or tool not in (None, call["function"]["name"]):
            return {}
        return {"toolCallId": call["id"]}

    def _content(self, message: Message) -> str | list[Json]:
        files = [
            {
                "type": _part_type(file.media_type),
                "source": {
                    "type": "url",
                    "value": self._file_url(file.reference),
                    "mimeType": file.media_type,
                },
                "metadata": {"filename": file.name},
            }
            for file in message.files
            if file.reference is not None
        ]
        if not files:
            return message.text
        return [{"type": "text", "text": message.text}, *files] if message.text else files


def _function(call: ToolCall) -> Json:
    return {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}


def _part_type(media_type: str) -> str:
    kind = media_type.partition("/")[0]
    return kind if kind in ("image", "audio", "video") else "document"
