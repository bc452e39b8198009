"""Puts tool calls together from fragments, however a server numbers or names them."""

from dataclasses import dataclass, field
from itertools import pairwise

from stepwell.agents.models import wire
from stepwell.agents.models.message import ToolCall
from stepwell.agents.models.openai_chat.reasoning import SIGNATURE_FIELDS, merge


@dataclass(slots=True)
class PartialCall:
    """A call, or one fragment of a call."""

    index: object
    id: str
    name: str
    pieces: list[str]
    signatures: wire.Json = field(default_factory=dict)

    @classmethod
    def of(cls, entry: wire.Json) -> "PartialCall":
        function = wire.as_dict(entry.get("function")) or entry
        arguments = wire.arguments_text(function.get("arguments"))
        return cls(
            entry.get("index"),
            wire.as_id(entry.get("id")),
            wire.as_text(function.get("name")),
            [arguments] if arguments else [],
            {name: entry[name] for name in SIGNATURE_FIELDS if entry.get(name)},
        )

    @property
    def is_whole(self) -> bool:
        return isinstance(wire.parse("".join(self.pieces)), dict)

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

    def add_whole(self, entry: wire.Json) -> None:
        self._drafts.append(PartialCall.of(entry))

    def add_fragment(self, entry: wire.Json) -> None:
        fragment = PartialCall.of(entry)
        if draft := self._continued_by(fragment):
            draft.extend(fragment)
        else:
            self._drafts.append(fragment)

    def drafts(self) -> list[PartialCall]:
        # Some servers fill unused fields with blanks instead of leaving them out.
        return [draft for draft in self._drafts if draft.name or draft.pieces]

    def _continued_by(self, fragment: PartialCall) -> PartialCall | None:
        in_place = [d for d in self._drafts if fragment.index in (None, d.index)]
        if not fragment.id:
            if in_place:
                return None if _is_another_call(in_place[-1], fragment) else in_place[-1]
            # An opening fragment may have had no index although the later ones do.
            unplaced = [d for d in self._drafts if d.index is None and not fragment.name]
            return unplaced[-1] if unplaced else None
        if same := [d for d in in_place if d.id == fragment.id]:
            return None if _is_another_call(same[-1], fragment) else same[-1]
        if known := [d for d in self._drafts if d.id == fragment.id]:
            # Some servers give every call of a reply the same id.
            another = fragment.name and (known[-1].is_whole or fragment.name != known[-1].name)
            return None if another else known[-1]
        # A new id starts a call, unless the fragment holds only the rest of unfinished arguments.
        is_rest = fragment.pieces and not fragment.name
        return in_place[-1] if is_rest and in_place and not in_place[-1].is_whole else None


def _is_another_call(latest: PartialCall, fragment: PartialCall) -> bool:
    """Whether `fragment` starts a new call, given that ids and indexes may be absent or shared."""
    if not (fragment.name and latest.name):
        return False
    if fragment.name != latest.name:
        return bool(latest.pieces) or (fragment.index is None and not latest.id)
    # If the call has an id, the server is only resending it, and it must not run twice.
    return not latest.id and fragment.opens_an_object and latest.is_whole
