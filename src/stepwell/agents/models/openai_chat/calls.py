"""Puts tool calls together from fragments, however a server numbers or names them."""

from dataclasses import dataclass, field
from itertools import pairwise

from stepwell.agents.models import wire
from stepwell.agents.models.message import ToolCall
from stepwell.agents.models.openai_chat.reasoning import SIGNATURE_FIELDS, merge


@dataclass(slots=True)
class PartialCall:
    """A call, or one fragment of a call."""

    index: str | None
    id: str
    name: str
    pieces: list[str]
    signatures: wire.Json = field(default_factory=dict)

    @classmethod
    def of(cls, entry: wire.Json) -> "PartialCall":
        function = wire.as_dict(entry.get("function")) or entry
        arguments = wire.arguments_text(function.get("arguments"))
        return cls(
            wire.as_id(entry.get("index")) or None,
            wire.as_id(entry.get("id")),
            wire.as_text(function.get("name")),
            [arguments] if arguments else [],
            {name: entry[name] for name in SIGNATURE_FIELDS if entry.get(name)},
        )

    @property
    def is_whole(self) -> bool:
        last = next((piece for piece in reversed(self.pieces) if not piece.isspace()), "")
        return last.rstrip().endswith("}") and isinstance(wire.parse("".join(self.pieces)), dict)

    @property
    def opens_an_object(self) -> bool:
        return bool(self.pieces) and self.pieces[0].lstrip().startswith("{")

    def extend(self, fragment: "PartialCall") -> None:
        self.id = self.id or fragment.id
        if fragment.name.startswith(self.name):
            self.name = fragment.name
        elif not self.pieces:
            self.name += fragment.name
        if fragment.opens_an_object and self.is_whole:
            # The earlier arguments were a placeholder, or the call is being resent.
            self.pieces.clear()
        self.pieces += fragment.pieces
        self.signatures = merge(self.signatures, fragment.signatures)

    def finish(self) -> ToolCall:
        # Some servers send all the arguments so far in each fragment.
        is_cumulative = not self.is_whole and all(b.startswith(a) for a, b in pairwise(self.pieces))
        pieces = self.pieces[-1:] if is_cumulative else self.pieces
        return wire.read_call(self.name, wire.join(pieces), self.id)


class Calls:
    def __init__(self) -> None:
        self._drafts: list[PartialCall] = []
        self._latest: dict[tuple[str, str | None], PartialCall] = {}
        """By id and index, where "" stands for any id and None for any index."""
        self._latest_without_index: PartialCall | None = None

    def add_whole(self, entry: wire.Json) -> None:
        self._drafts.append(PartialCall.of(entry))

    def add_fragment(self, entry: wire.Json) -> None:
        fragment = PartialCall.of(entry)
        if draft := self._continued_by(fragment):
            had_id = draft.id
            draft.extend(fragment)
            if draft.id != had_id:
                self._remember(draft, draft.id)
        else:
            self._drafts.append(fragment)
            self._remember(fragment, "")
            self._remember(fragment, fragment.id)
            if fragment.index is None:
                self._latest_without_index = fragment

    def drafts(self) -> list[PartialCall]:
        # Some servers fill unused fields with blanks instead of leaving them out.
        return [draft for draft in self._drafts if draft.name or draft.pieces]

    def _remember(self, draft: PartialCall, call_id: str) -> None:
        self._latest[call_id, None] = self._latest[call_id, draft.index] = draft

    def _continued_by(self, fragment: PartialCall) -> PartialCall | None:
        if same := self._latest.get((fragment.id, fragment.index)):
            return None if _is_another_call(same, fragment) else same
        if not fragment.id:
            # An opening fragment may have had no index although the later ones do.
            return None if fragment.name else self._latest_without_index
        if known := self._latest.get((fragment.id, None)):
            # Some servers give every call of a reply the same id.
            another = fragment.name and (known.is_whole or fragment.name != known.name)
            return None if another else known
        # A new id starts a call, unless the fragment holds only the rest of unfinished arguments.
        in_place = self._latest.get(("", fragment.index))
        is_rest = fragment.pieces and not fragment.name
        return in_place if is_rest and in_place and not in_place.is_whole else None


def _is_another_call(latest: PartialCall, fragment: PartialCall) -> bool:
    """Whether `fragment` starts a new call, given that ids and indexes may be absent or shared."""
    if not (fragment.name and latest.name):
        return False
    if fragment.name != latest.name:
        return bool(latest.pieces) or (fragment.index is None and not latest.id)
    # If the call has an id, the server is only resending it, and it must not run twice.
    return not latest.id and fragment.opens_an_object and latest.is_whole
