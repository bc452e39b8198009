"""Where two texts differ, word by word, at a bounded cost."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher
from itertools import accumulate
from typing import NamedTuple

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_WORD = re.compile(r"\w+\s*|\S\s*|\s+")
_LINES_FIRST_FROM = 5000
"""Texts of more characters are compared by lines, and then by the words of the changed lines."""


class Piece(NamedTuple):
    """A stretch of each text. Those that are not `changed` differ at most in white space."""

    old: str
    new: str
    changed: bool


class Differ:
    """Compares texts until its steps are spent, and from then on marks whole passages."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self.is_rough = False
        """Whether a passage is marked that may hold words in common."""

    def compare(self, old: str, new: str) -> list[Piece]:
        if max(len(old), len(new)) < _LINES_FIRST_FROM:
            return list(self._pieces(old, new, _WORD))
        pieces: list[Piece] = []
        for lines in self._pieces(old, new, _LINE):
            pieces += self._pieces(lines.old, lines.new, _WORD) if lines.changed else [lines]
        return pieces

    def spend(self, steps: int) -> bool:
        if steps > self._steps:
            self.is_rough = True
            return False
        self._steps -= steps
        return True

    def _pieces(self, old: str, new: str, unit: re.Pattern[str]) -> Iterator[Piece]:
        if old == new or not (old and new) or not self.spend(len(old) + len(new)):
            yield Piece(old, new, old != new)
            return
        before, after = unit.findall(old), unit.findall(new)
        keys = [[each.rstrip() for each in side] for side in (before, after)]
        for changed, start, end, new_start, new_end in _opcodes(keys[0], keys[1], self):
            yield Piece("".join(before[start:end]), "".join(after[new_start:new_end]), changed)


def _opcodes(
    old: list[str], new: list[str], differ: Differ
) -> Iterator[tuple[bool, int, int, int, int]]:
    """The ends that the two have in common cost nothing, so they are found whatever the steps."""
    head = common_start(old, new)
    tail = common_start(old[head:][::-1], new[head:][::-1])
    old_end, new_end = len(old) - tail, len(new) - tail
    if head:
        yield False, 0, head, 0, head
    for kind, *bounds in _Matcher(old[head:old_end], new[head:new_end], differ).get_opcodes():
        start, end, new_start, new_stop = (head + each for each in bounds)
        yield kind != "equal", start, end, new_start, new_stop
    if tail:
        yield False, old_end, len(old), new_end, len(new)


def common_start(old: Sequence[str], new: Sequence[str]) -> int:
    """How many items the two have in common at their start."""
    unequal = (at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1])
    return next(unequal, min(len(old), len(new)))


class _Matcher(SequenceMatcher[str]):
    """difflib's time can grow with the cube of the length, so each of its searches is paid for."""

    def __init__(self, old: list[str], new: list[str], differ: Differ) -> None:
        super().__init__(None, old, new, autojunk=False)
        counts = Counter(new)
        self._steps_up_to = [0, *accumulate(1 + counts[each] for each in old)]
        self._differ = differ

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        steps = self._steps_up_to[-1 if ahi is None else ahi] - self._steps_up_to[alo]
        if not self._differ.spend(steps):
            return Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)
