"""Reads a Reply from a whole body or from the events of a stream."""

from dataclasses import replace

from stepwell.agents.models import wire
from stepwell.agents.models.finish_reasons import Stop, stop_of
from stepwell.agents.models.http import failures
from stepwell.agents.models.http.replay import Origin
from stepwell.agents.models.http.token_counts import read_usage
from stepwell.agents.models.message import ToolCall
from stepwell.agents.models.model import ModelError
from stepwell.agents.models.no_answer import NoAnswer
from stepwell.agents.models.openai_responses.items import Items
from stepwell.agents.models.reply import UNREPORTED, Reply, Usage
from stepwell.agents.models.streaming import stream_text
from stepwell.agents.models.wire import Json, as_dict, as_dicts, as_text

_GOOD_ENDINGS = ("completed", "done")
_BAD_ENDINGS = ("incomplete", "failed", "cancelled")
_OTHER_CALLS = (
    "apply_patch_call",
    "computer_call",
    "custom_tool_call",
    "local_shell_call",
    "mcp_approval_request",
    "shell_call",
)
"""Items that wait for the caller's result, as a function call does."""
_PLAIN_FIELDS = {"type", "id", "status", "role", "content", "call_id", "name", "arguments"}


class ResponseReader:
    def __init__(self, origin: Origin, output_limit: int | None, *, wants_json: bool) -> None:
        self._origin = origin
        self._output_limit = output_limit
        self._wants_json = wants_json
        self._items = Items()
        self._refusal: list[str] = []
        self._response: Json | None = None

    def read_document(self, document: Json) -> None:
        if failures.is_error(document, unless_it_has="output"):
            raise failures.from_document(document)
        if not {"output", "status"} & document.keys():
            raise failures.unreadable("the reply has no output")
        self._response = document

    def read_event(self, name: str, data: str) -> bool:
        if data.strip() == "[DONE]":
            return True
        event = as_dict(failures.read_event(name, data))
        kind = (as_text(event.get("type")) or name).removeprefix("response.")
        if kind == "error" or event.get("error"):
            raise failures.from_document(event)
        if kind == "output_text.delta":
            self._items.extend(event, "message")
            stream_text(as_text(event.get("delta")))
        elif kind == "refusal.delta":
            self._refusal.append(as_text(event.get("delta")))
        elif kind == "function_call_arguments.done":
            self._items.set_arguments(event)
        elif kind == "function_call_arguments.delta":
            self._items.extend(event, "function_call")
        elif kind == "output_item.added":
            self._items.open(event)
        elif kind == "output_item.done":
            self._items.close(event)
        elif kind in _BAD_ENDINGS:
            self._response = as_dict(event.get("response")) | {"status": kind}
        elif kind in _GOOD_ENDINGS:
            response = as_dict(event.get("response"))
            self._response = response | {"status": response.get("status") or kind}
        return self._response is not None

    def reply(self) -> Reply:
        if (response := self._response) is None:
            raise failures.unreadable("the stream ended before the reply was whole")
        if any(as_dict(response.get("error")).values()):
            raise failures.from_document(response)
        items = self._items.whole(as_dicts(response.get("output")))
        calls = [_call(item) for item in items if item.get("type") == "function_call"]
        if items and (last := items[-1].get("type")) in _OTHER_CALLS and not calls:
            raise ModelError(f"the reply ends in a {last}, which stepwell cannot answer")
        messages = [item for item in items if item.get("type") == "message"]
        usage = _usage(response, items)
        refusal = wire.join(_fields(messages, "refusal", "refusal") or self._refusal)
        finish = "refusal" if refusal else self._finish(response, items, usage)
        failures.refuse_cut_calls(calls, finish, usage, self._output_limit)
        answers = [message for message in messages if message.get("phase") != "commentary"]
        if self._wants_json:
            messages = answers or messages
        elif messages and not (answers or calls) and stop_of(finish) is Stop.ENDED:
            raise NoAnswer("the model said what it would do next, and then stopped", usage)
        text = wire.join(_fields(messages, "text", "output_text", "text")) or refusal
        kept = _replayable(items)
        return Reply(
            text,
            calls,
            usage,
            finish or None,
            id=as_text(response.get("id")) or None,
            model=as_text(response.get("model")) or None,
            native=None if _is_plain(kept) else self._origin.verbatim(kept, text, len(calls)),
        )

    def _finish(self, response: Json, items: list[Json], usage: Usage) -> str:
        """Returns the status, or else the reason for a cut that was not the output limit's."""
        status = as_text(response.get("status"))
        if stop_of(status) is not Stop.ENDED and status != "incomplete":
            return status
        if why := as_text(as_dict(response.get("incomplete_details")).get("reason")):
            return "incomplete" if stop_of(why) in (Stop.OUT_OF_TOKENS, Stop.ENDED) else why
        # llama.cpp reports every reply as complete, even a truncated one.
        at_limit = usage.output_tokens == self._output_limit
        if (at_limit and "incomplete_details" not in response) or any(map(_is_cut, items)):
            return "incomplete"
        return "in_progress" if any(map(_is_only_announced, items)) else status


def _usage(response: Json, items: list[Json]) -> Usage:
    # Opening a page and looking in it are not billed as searches.
    actions = [as_dict(i.get("action")) for i in items if i.get("type") == "web_search_call"]
    return replace(
        read_usage(as_dict(response.get("usage"))) or UNREPORTED,
        tier=as_text(response.get("service_tier")) or None,
        web_searches=sum(action.get("type") in ("search", None) for action in actions),
    )


def _is_cut(item: Json) -> bool:
    return item.get("type") in ("message", "function_call") and item.get("status") == "incomplete"


def _is_only_announced(item: Json) -> bool:
    """Whether the item is a call whose arguments never came."""
    is_open = item.get("type") == "function_call" and item.get("status") == "in_progress"
    return is_open and not item.get("arguments")


def _fields(messages: list[Json], name: str, *types: str) -> list[str]:
    """Returns the field `name` of each of the messages' parts that has one of the types."""
    parts = (part for message in messages for part in _parts(message))
    return [as_text(part.get(name)) for part in parts if part.get("type") in types]


def _parts(message: Json) -> list[Json]:
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else as_dicts(content)


def _call(item: Json) -> ToolCall:
    arguments = wire.arguments_text(item.get("arguments"))
    return wire.read_call(as_text(item.get("name")), arguments, wire.as_id(item.get("call_id")))


def _replayable(items: list[Json]) -> list[Json]:
    """Returns the items, except those that a stateless server would refuse in a later request."""
    kept = [item for item in items if item.get("type")]
    while kept and kept[-1]["type"] == "reasoning" and kept[-1].get("encrypted_content"):
        kept.pop()  # A reasoning item is valid only with the item after it, and there is none.
    reasoning = [item for item in kept if item["type"] == "reasoning"]
    if all(item.get("encrypted_content") or item.get("content") for item in reasoning):
        return kept
    # This reasoning was left on the server, and an item's id would refer to it.
    return [
        {name: value for name, value in item.items() if name != "id"}
        for item in kept
        if item["type"] in ("message", "function_call")
    ]


def _is_plain(items: list[Json]) -> bool:
    """Whether a Message can hold the items in full: text, then tool calls."""
    after_text = items[1:] if items and items[0]["type"] == "message" else items
    return all(item["type"] == "function_call" for item in after_text) and not any(
        value for item in items for name, value in item.items() if name not in _PLAIN_FIELDS
    )
