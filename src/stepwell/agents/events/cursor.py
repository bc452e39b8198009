"""The cursor that records a reader's position in a conversation's events."""

import re
import zlib
from typing import NamedTuple

from stepwell.errors import InvalidInput

_CURSOR = re.compile(
    r"\d{1,18}-\d{1,9}-\d{1,9}-\d{1,18}-\d{1,10}-\d{1,9}-\d{1,10}(-\d{1,9}(-1)?)?", re.ASCII
)


class EventCursor(NamedTuple):
    """What a reader has received so far. Events are derived, so the cursor is their only id."""

    run: int = 0
    """The number of the first run whose end the reader has not received."""
    message: int = 0
    """How many of that run's messages the reader has passed."""
    part: int = 0
    """How many events of the next message the reader has received, not counting text events."""
    change: int = 0
    """The number of the last change to an approval that the reader has received."""
    stream: int = 0
    shown: int = 0
    """How many characters of the next message the reader has received."""
    checksum: int = 0
    emitted: int = 0
    """The number of the last of the run's emitted values that the reader has received."""
    waiting: int = 0
    """1 if the reader was last told that the run waits."""

    @classmethod
    def read(cls, text: object) -> "EventCursor":
        if text is None:
            return cls()
        if not (isinstance(text, str) and _CURSOR.fullmatch(text)):
            raise InvalidInput(f"after must be the .cursor of an event, not {text!r:.60}")
        return cls(*map(int, text.split("-")))

    def showing(self, more: str, stream: int) -> "EventCursor":
        checksum = _checksum(more, self.checksum)
        return self._replace(stream=stream, shown=self.shown + len(more), checksum=checksum)

    def cleared(self) -> "EventCursor":
        return self._replace(stream=0, shown=0, checksum=0)

    def is_level_with(self, other: "EventCursor") -> bool:
        """Whether only streamed text lies between the two.

        A page never ends within a draft, so a reading that brings no more than that has caught up.
        """
        return self.cleared() == other.cleared()

    def past_message(self) -> "EventCursor":
        return self.cleared()._replace(message=self.message + 1, part=0)

    def shows_start_of(self, text: str) -> bool:
        return len(text) >= self.shown and _checksum(text[: self.shown]) == self.checksum

    def __str__(self) -> str:
        fields = self if self.waiting else self[:-1] if self.emitted else self[:-2]
        return "-".join(map(str, fields))


def _checksum(text: str, so_far: int = 0) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"), so_far)
