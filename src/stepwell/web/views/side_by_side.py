"""A stored reply and a candidate's, with what differs between them marked."""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from stepwell.agents import ToolCall
from stepwell.agents.trials.records import TrialTurn
from stepwell.web.views import formats
from stepwell.web.views.text_diff import Differ, Piece, common_start

Marked = list[tuple[str, bool]]
"""Stretches of a text, each with whether the other side lacks it."""

_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"
_LEAD_IN = 120


class Room(NamedTuple):
    """What a page gives to one turn. With no limit on `characters` or `calls`, all is shown."""

    steps: int
    characters: int | None = None
    calls: int | None = None


IN_A_LIST = Room(steps=40_000, characters=1000, calls=5)
WHOLE = Room(steps=2_000_000)


class Call(NamedTuple):
    name: str
    is_alone: bool
    """Whether the other side has no call of this tool to pair it with."""
    arguments: Marked


class Side(NamedTuple):
    text: Marked
    calls: list[Call]
    more_calls: int


class SideBySide:
    """Only what counts for the verdict is marked, so the text beside a call is not."""

    def __init__(self, turn: TrialTurn, room: Room) -> None:
        self._room = room
        self.differ = Differ(room.steps)
        self.is_cut = False
        stored, reply = turn.stored, turn.reply
        self._marks = reply is not None and turn.difference is not None
        old_calls, new_calls = stored.tool_calls, reply.tool_calls if reply else ()
        texts = self._texts(stored.text, reply.text if reply else "", not (old_calls or new_calls))

        old: list[Call] = []
        new: list[Call] = []
        for pair in islice(_paired(old_calls, new_calls), room.calls):
            is_alone = self._marks and None in pair
            written = [_arguments(call) if call else "" for call in pair]
            marked = self._texts(written[0], written[1], not is_alone)
            for calls, call, arguments in zip((old, new), pair, marked, strict=True):
                calls += [Call(call.name, is_alone, arguments)] if call else []
        self.stored = Side(texts[0], old, len(old_calls) - len(old))
        self.candidate = Side(texts[1], new, len(new_calls) - len(new)) if reply else None

    def _texts(self, old: str, new: str, counts: bool) -> tuple[Marked, Marked]:
        most, start, marks = self._room.characters, 0, counts and self._marks
        if most and max(len(old), len(new)) > most:
            self.is_cut = True
            if marks and old != new and (same := common_start(old, new)) > most // 2:
                start = same - _LEAD_IN
            # More is compared than is shown, so that the cut itself is not taken for a difference.
            old, new = old[start : start + 2 * most], new[start : start + 2 * most]
        pieces = self.differ.compare(old, new) if marks else [Piece(old, new, False)]
        lead = [(_ELLIPSIS, False)] if start else []
        return (
            lead + _first([(piece.old, piece.changed) for piece in pieces if piece.old], most),
            lead + _first([(piece.new, piece.changed) for piece in pieces if piece.new], most),
        )


def _first(marked: Marked, characters: int | None) -> Marked:
    if characters is None:
        return marked
    for index, (text, changed) in enumerate(marked):
        if len(text) > characters:
            return [*marked[:index], (text[:characters], changed), (_ELLIPSIS, False)]
        characters -= len(text)
    return marked


def _paired(
    old: Sequence[ToolCall], new: Sequence[ToolCall]
) -> list[tuple[ToolCall | None, ToolCall | None]]:
    """Pairs equal calls, and then calls of one tool. Those that differ come first."""
    equal, old, new = _matched(old, new, lambda call: call.name + _arguments(call))
    alike, old, new = _matched(old, new, lambda call: call.name)
    return [*((call, None) for call in old), *((None, call) for call in new), *alike, *equal]


def _matched(
    old: Sequence[ToolCall], new: Sequence[ToolCall], key: Callable[[ToolCall], str]
) -> tuple[list[tuple[ToolCall, ToolCall]], list[ToolCall], list[ToolCall]]:
    """The pairs that have one key, and what is left of each side."""
    free: dict[str, deque[ToolCall]] = defaultdict(deque)
    for call in new:
        free[key(call)].append(call)
    pairs, left = [], []
    for call in old:
        if partners := free[key(call)]:
            pairs.append((call, partners.popleft()))
        else:
            left.append(call)
    return pairs, left, [call for calls in free.values() for call in calls]


def _arguments(call: ToolCall) -> str:
    """The keys are sorted, since their order is no difference."""
    if call.problem:
        return call.raw_arguments or ""
    return formats.json(json.loads(json.dumps(call.arguments, sort_keys=True)))
