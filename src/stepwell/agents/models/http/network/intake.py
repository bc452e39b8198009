"""Takes in the bytes of a reply, and refuses the reply as soon as it passes a limit."""

import asyncio
import gc
from collections.abc import AsyncIterator

import httpx

from stepwell.agents.models import sizes
from stepwell.agents.models.sizes import MIB, reply_too_large

# This much of a compressed body expands to 1 MiB at most.
_COMPRESSED_SLICE = 1024


class Intake:
    def __init__(self, reader: object) -> None:
        self._reader = reader
        self._bytes = self._lines = self._bytes_since_event = 0
        self._weigh_at = sizes.REPLY_BYTES

    async def chunks(self, response: httpx.Response) -> AsyncIterator[bytes]:
        async for chunk in decompressed(response):
            self._count(chunk)
            yield chunk

    def note_event(self) -> None:
        self._bytes_since_event = 0

    def _count(self, chunk: bytes) -> None:
        self._bytes += len(chunk)
        self._bytes_since_event += len(chunk)
        self._lines += chunk.count(b"\n") or chunk.count(b"\r")
        if self._bytes > sizes.STREAM_BYTES:
            raise reply_too_large(f"its stream passed {sizes.STREAM_BYTES // MIB} MiB")
        if self._lines > sizes.STREAM_LINES:
            raise reply_too_large(f"it passed {sizes.STREAM_LINES:,} lines")
        if self._bytes_since_event > sizes.REPLY_BYTES or self._keeps_too_much():
            raise reply_too_large(f"it passed {sizes.REPLY_BYTES // MIB} MiB")

    def _keeps_too_much(self) -> bool:
        """Most of a stream is wrapping, so its length does not say how much the reader keeps.

        The reader keeps no more than arrives, so it is weighed only when it could be too heavy.
        """
        if self._bytes <= self._weigh_at:
            return False
        room = sizes.REPLY_BYTES - _weight(self._reader)
        self._weigh_at = self._bytes + max(room, sizes.REPLY_BYTES // 8)
        return room < 0


def decompressed(response: httpx.Response) -> AsyncIterator[bytes]:
    """Yields the body in chunks of bounded size. httpx would expand each chunk whole."""
    encoding = response.headers.get("content-encoding", "").lower()
    if encoding not in ("gzip", "deflate"):
        return response.aiter_raw()

    async def slices() -> AsyncIterator[bytes]:
        async for chunk in response.aiter_raw():
            for start in range(0, len(chunk), _COMPRESSED_SLICE):
                yield chunk[start : start + _COMPRESSED_SLICE]
                await asyncio.sleep(0)

    headers = {"content-encoding": encoding}
    return httpx.Response(200, headers=headers, content=slices()).aiter_bytes()


def _weight(root: object) -> int:
    """Counts the characters that an object holds at any depth, and eight for each reference."""
    weight, level, seen = 0, [root], set[int]()
    while level:
        weight += 8 * len(level) + sum(len(each) for each in level if type(each) is str)
        # Classes and functions lead to the rest of the program.
        holders = {id(each): each for each in level if type(each) is not str and not callable(each)}
        level = gc.get_referents(*(holders[key] for key in holders.keys() - seen))
        seen.update(holders)
    return weight
