"""One content block of a reply, received whole or assembled from a stream's deltas."""

from stepwell.agents.models import wire
from stepwell.agents.models.message import ToolCall
from stepwell.agents.models.streaming import stream_text
from stepwell.agents.models.wire import Json, as_dicts, as_text

_GROWING = {"text_delta": "text", "thinking_delta": "thinking", "compaction_delta": "content"}


class Block:
    def __init__(self, opening: Json) -> None:
        self.kind = opening.get("type")
        self.is_withdrawn = False
        self._fields = dict(opening)
        self._pieces: dict[str, list[str]] = {}
        self._input: list[str] = []

    def extend(self, delta: Json) -> None:
        kind = as_text(delta.get("type"))
        if name := _GROWING.get(kind):
            piece = as_text(delta.get(name))
            self._pieces.setdefault(name, [as_text(self._fields.get(name))]).append(piece)
            if self.kind == name == "text":
                stream_text(piece)
        elif kind == "input_json_delta":
            self._input.append(as_text(delta.get("partial_json")))
        elif kind == "citations_delta":
            if not isinstance(self._fields.get("citations"), list):
                self._fields["citations"] = as_dicts(self._fields.get("citations"))
            self._fields["citations"] += as_dicts(delta.get("citation"))
        for whole in ("signature", "encrypted_content"):
            if delta.get(whole):
                self._fields[whole] = delta[whole]

    def call(self) -> ToolCall:
        # The input in the opening event is a placeholder. It is used only if no delta came.
        arguments = wire.join(self._input).strip() or wire.arguments_text(self._fields.get("input"))
        name, call_id = as_text(self._fields.get("name")), wire.as_id(self._fields.get("id"))
        return wire.read_call(name, arguments, call_id)

    def whole(self) -> Json:
        block = self._fields | {name: wire.join(pieces) for name, pieces in self._pieces.items()}
        if self._input:
            block["input"] = self.call().arguments
        return block
