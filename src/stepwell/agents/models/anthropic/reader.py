"""Reads a Reply from a whole body or from the events of a stream."""

from stepwell.agents.models import wire
from stepwell.agents.models.anthropic.blocks import Block
from stepwell.agents.models.anthropic.server_tools import CONTAINER
from stepwell.agents.models.anthropic.token_counts import read_usage
from stepwell.agents.models.finish_reasons import Stop, stop_of
from stepwell.agents.models.http import failures
from stepwell.agents.models.http.normalize import is_blank
from stepwell.agents.models.http.replay import Origin
from stepwell.agents.models.http.settings import output_limit
from stepwell.agents.models.reply import Reply
from stepwell.agents.models.streaming import stream_text
from stepwell.agents.models.wire import Json, as_dict, as_dicts, as_text

_KIND_BY_DELTA = {"text_delta": "text", "thinking_delta": "thinking"}
_NEEDS_NO_PARTNER = ("text", "thinking", "redacted_thinking", "fallback", "compaction")
_ENDS_WITH_ITS_MODEL = ("tool_use", "thinking", "redacted_thinking", "connector_text")


class MessagesReader:
    def __init__(self, origin: Origin, body: Json, so_far: list[Json], *, caches_an_hour: bool):
        self.container = ""
        self._origin = origin
        self._output_limit = output_limit(body)
        self._caches_an_hour = caches_an_hour
        self._blocks = [Block(block) for block in so_far]
        self._by_index: dict[str, Block] = {}
        self._counts: Json = {}
        self._id = self._model = self._finish = self._refusal = ""
        self._begun = self._ended = False

    def read_document(self, document: Json) -> None:
        if failures.is_error(document, unless_it_has="content"):
            raise failures.from_document(document)
        self._read_message(document)
        self._begun, self._ended = "content" in document, True

    def read_event(self, name: str, data: str) -> bool:
        if data.strip() == "[DONE]":
            self._ended = bool(self._finish)
            return True
        event = as_dict(failures.read_event(name, data))
        kind = as_text(event.get("type")) or name
        if kind == "error" or event.get("error"):
            raise failures.from_document(event)
        if kind == "message_start":
            self._read_message(as_dict(event.get("message")))
        elif kind == "content_block_start":
            self._open(event, as_dict(event.get("content_block")))
        elif kind == "content_block_delta":
            self._extend(event, as_dict(event.get("delta")))
        elif kind == "content_block_stop" and event.get("incomplete"):
            if block := self._by_index.get(str(event.get("index"))):
                block.is_withdrawn = True
        elif kind in ("message_delta", "message_stop"):
            self._read_ending(as_dict(event.get("delta")))
            self._count(event)
        self._ended = kind == "message_stop"
        self._begun = self._begun or bool(self._blocks or self._finish)
        return self._ended

    def reply(self) -> Reply:
        if not self._ended:
            raise failures.unreadable("the stream ended before the reply was whole")
        if not self._begun:
            raise failures.unreadable("the reply has no content")
        blocks = self._standing()
        calls = [block.call() for block in blocks if block.kind == "tool_use"]
        usage = read_usage(self._counts, caches_an_hour=self._caches_an_hour)
        failures.refuse_cut_calls(calls, self._finish, usage, self._output_limit)
        texts = [as_text(block.whole().get("text")) for block in blocks if block.kind == "text"]
        text = wire.join(texts) or self._refusal
        content = self.content()
        is_plain = _is_plain(content) or (self._refusal and not any(texts))
        native = None if is_plain else self._origin.verbatim(content, text, len(calls))
        if self.container:
            kept = native.blocks if native else {}
            native = self._origin.native(kept | {CONTAINER: self.container})
        return Reply(
            text,
            calls,
            usage,
            self._finish or None,
            id=self._id or None,
            model=self._model or None,
            native=native,
        )

    def content(self) -> list[Json]:
        """Returns the blocks, except those that the server would refuse in a later request."""
        blocks = [block.whole() for block in self._standing()]
        if stop_of(self._finish) in (Stop.OUT_OF_TOKENS, Stop.FILTERED):
            # The reply may have been cut between a server-side tool call and its result.
            blocks = [block for block in blocks if block.get("type") in _NEEDS_NO_PARTNER]
        return [block for block in blocks if not _is_void(block)]

    def _standing(self) -> list[Block]:
        """Returns the blocks, less the calls and thoughts of a model that the server replaced."""
        blocks = [block for block in self._blocks if not block.is_withdrawn]
        last = max((n for n, block in enumerate(blocks) if block.kind == "fallback"), default=0)
        return [b for b in blocks[:last] if b.kind not in _ENDS_WITH_ITS_MODEL] + blocks[last:]

    def _read_message(self, message: Json) -> None:
        self._id, self._model = as_text(message.get("id")), as_text(message.get("model"))
        content = message.get("content")
        if isinstance(content, str):
            content = [{"type": "text", "text": content}]
        for index, opening in enumerate(as_dicts(content)):
            self._blocks.append(block := Block(opening))
            self._by_index[str(index)] = block
        self._read_ending(message)
        self._count(message)

    def _open(self, event: Json, opening: Json) -> Block:
        self._blocks.append(block := Block(opening))
        self._by_index[str(event.get("index"))] = self._by_index["None"] = block
        if block.kind == "text":
            stream_text(as_text(opening.get("text")))
        elif block.kind == "fallback":
            self._model = as_text(as_dict(opening.get("to")).get("model")) or self._model
        return block

    def _extend(self, event: Json, delta: Json) -> None:
        block = self._by_index.get(str(event.get("index")))
        kind = _KIND_BY_DELTA.get(as_text(delta.get("type")))
        if kind and (block is None or block.kind != kind):
            # Some servers send text deltas without first opening a block.
            block = self._open(event, {"type": kind})
        if block:
            block.extend(delta)
        elif delta.get("partial_json"):
            raise failures.unreadable("the stream has arguments for a call that never began")

    def _read_ending(self, holder: Json) -> None:
        self._finish = as_text(holder.get("stop_reason")) or self._finish
        self.container = as_text(as_dict(holder.get(CONTAINER)).get("id")) or self.container
        if self._finish == "refusal":
            explanation = as_text(as_dict(holder.get("stop_details")).get("explanation"))
            self._refusal = explanation or self._refusal

    def _count(self, holder: Json) -> None:
        # Counts are running totals. Some servers send 0 for a count that they do not repeat.
        self._counts |= {name: n for name, n in as_dict(holder.get("usage")).items() if n}


def _is_void(block: Json) -> bool:
    if block.get("type") == "text":
        return is_blank(as_text(block.get("text")))
    return not block.get("type") or (block["type"] == "thinking" and not block.get("signature"))


def _is_plain(content: list[Json]) -> bool:
    """Whether a Message can hold the content in full: text, then the model's direct tool calls."""
    if content and content[0]["type"] == "text" and not content[0].get("citations"):
        content = content[1:]
    return all(
        block["type"] == "tool_use"
        and block.keys() <= {"type", "id", "name", "input", "caller"}
        and block.get("caller") in (None, {"type": "direct"})
        for block in content
    )
