"""Gathers a reply's items from a stream, however a server numbers or announces them."""

from dataclasses import dataclass, field

from stepwell.agents.models import wire
from stepwell.agents.models.sizes import reply_too_large
from stepwell.agents.models.wire import Json, as_dict, as_text

_MOST_UNFINISHED = 1000
"""Each event searches the unfinished items."""


@dataclass(slots=True, eq=False)
class _Draft:
    index: object
    item: Json
    pieces: list[str] = field(default_factory=list)
    is_done: bool = False

    def whole(self) -> Json:
        """Returns the item from its `done` event, and uses the deltas for what that event lacks."""
        name = "arguments" if self.item.get("type") == "function_call" else "content"
        if not self.pieces or (self.is_done and self.item.get(name)):
            return self.item
        text = wire.join(self.pieces)
        part = {"type": "output_text", "text": text, "annotations": []}
        return self.item | {name: text if name == "arguments" else [part]}


class Items:
    def __init__(self) -> None:
        self._drafts: list[_Draft] = []
        self._unfinished: list[_Draft] = []

    def open(self, event: Json) -> None:
        if len(self._unfinished) >= _MOST_UNFINISHED:
            raise reply_too_large(f"it has over {_MOST_UNFINISHED:,} unfinished items")
        self._drafts.append(_Draft(event.get("output_index"), as_dict(event.get("item"))))
        self._unfinished.append(self._drafts[-1])

    def extend(self, event: Json, kind: str) -> None:
        if draft := self._find(event, kind, event.get("item_id")):
            draft.pieces.append(as_text(event.get("delta")))
        elif kind == "message":
            self.open(event | {"item": {"type": "message", "role": "assistant"}})
            self._drafts[-1].pieces.append(as_text(event.get("delta")))

    def set_arguments(self, event: Json) -> None:
        """Takes a call's whole arguments, which some servers send with no deltas before them."""
        draft = self._find(event, "function_call", event.get("item_id"))
        if draft and (arguments := as_text(event.get("arguments"))):
            draft.pieces = [arguments]

    def close(self, event: Json) -> None:
        item = as_dict(event.get("item"))
        draft = self._find(event, item.get("type"), item.get("id"))
        if draft is None:
            self.open(event)
            draft = self._drafts[-1]
        draft.item, draft.is_done = item, True
        self._unfinished.remove(draft)

    def whole(self, listed: list[Json]) -> list[Json]:
        """Returns all the items. `listed` is the last event's output, which may be left empty."""
        drafts = self._drafts
        if listed and (len(listed) > len(drafts) or not all(d.is_done for d in drafts)):
            return listed
        if all(isinstance(draft.index, int) for draft in drafts):
            drafts = sorted(drafts, key=lambda draft: wire.as_count(draft.index))
        return [draft.whole() for draft in drafts]

    def _find(self, event: Json, kind: object, item_id: object) -> _Draft | None:
        index = event.get("output_index")
        candidates = [d for d in self._unfinished if d.item.get("type") == kind]
        by_id = [d for d in candidates if item_id and d.item.get("id") == item_id]
        by_place = [d for d in by_id or candidates if index is None or d.index in (None, index)]
        return next(iter(by_place or by_id), None)
