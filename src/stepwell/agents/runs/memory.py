"""The memory that a node gives to transcripts, and which of them it lets go."""

import random
import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

V = TypeVar("V")

RECENT_BYTES = 2**30
OLDER_BYTES = 64 * 2**20
_RECENT_ENTRIES = 256
_RECENT_SECONDS = 120


class _Entry(NamedTuple, Generic[V]):
    value: V
    size: int
    put_at: float


class _Tier(Generic[V]):
    def __init__(self) -> None:
        self.entries: OrderedDict[Hashable, _Entry[V]] = OrderedDict()
        self.size = 0

    @property
    def oldest(self) -> Hashable:
        return next(iter(self.entries))

    def add(self, key: Hashable, entry: _Entry[V]) -> None:
        self.entries[key] = entry
        self.size += entry.size

    def pop(self, key: Hashable) -> _Entry[V]:
        entry = self.entries.pop(key)
        self.size -= entry.size
        return entry


class Memory(Generic[V]):
    """Keeps values within a limit on their bytes.

    The few values that were put last get much room, since they belong to the work in progress. The
    others share little, so that a node's memory follows its load.
    """

    def __init__(self) -> None:
        self._recent, self._older = _Tier[V](), _Tier[V]()

    def get(self, key: Hashable) -> V | None:
        entry = self._recent.entries.get(key) or self._older.entries.get(key)
        return None if entry is None else entry.value

    def put(self, key: Hashable, value: V, size: int) -> None:
        recent, older, now = self._recent, self._older, time.monotonic()
        self.remove(key)
        # Runs take turns, so the least recently used is the next to be needed. Evicting at random
        # makes the misses grow with the excess, where evicting in order would make every step miss.
        while recent.entries and recent.size + size > RECENT_BYTES:
            recent.pop(random.choice(list(recent.entries)))
        recent.add(key, _Entry(value, size, now))
        while (
            len(recent.entries) > _RECENT_ENTRIES
            or recent.entries[recent.oldest].put_at < now - _RECENT_SECONDS
        ):
            older.add(oldest := recent.oldest, recent.pop(oldest))
        while older.size > OLDER_BYTES:
            older.pop(older.oldest)

    def remove(self, key: Hashable) -> None:
        for tier in self._recent, self._older:
            if key in tier.entries:
                tier.pop(key)

    def clear(self) -> None:
        self._recent, self._older = _Tier(), _Tier()
