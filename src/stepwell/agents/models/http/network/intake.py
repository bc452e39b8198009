"""Takes in the bytes of a reply, and refuses the reply as soon as it passes a limit."""

import asyncio
import gc
import sys
from collections.abc import AsyncIterator

import httpx

from stepwell.agents.models import sizes
from stepwell.agents.models.sizes import MIB, reply_too_large

# This much of a compressed body expands to 1 MiB at most.
_COMPRESSED_SLICE = 1024
_WEIGHINGS = 8


class Intake:
    def __init__(self, reader: object) -> None:
        self._reader = reader
        self._bytes = self._lines = self._bytes_since_event = 0
        self._weigh_at_byte = sizes.REPLY_BYTES
        self._weigh_at_line = sizes.STREAM_LINES // _WEIGHINGS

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

        Weighing takes time, so it waits for enough text or enough events to have filled the reader.
        """
        if self._bytes <= self._weigh_at_byte and self._lines <= self._weigh_at_line:
            return False
        room = sizes.REPLY_BYTES - _weight(self._reader)
        self._weigh_at_byte = self._bytes + max(room, sizes.REPLY_BYTES // _WEIGHINGS)
        self._weigh_at_line = self._lines + sizes.STREAM_LINES // _WEIGHINGS
        return room < 0


def decompressed(response: httpx.Response) -> AsyncIterator[bytes]:
    """Yields the body in chunks of bounded size. httpx would expand each chunk whole."""
    if response.is_stream_consumed:  # A test's mock of httpx may give a response that is read.
        return response.aiter_bytes()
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
    """Counts the characters that an object holds at any depth, and the bytes of their holders."""
    weight, level, seen = 0, [root], set[int]()
    while level:
        # Classes and functions lead to the rest of the program.
        found = {id(each): each for each in level if type(each) is not str and not callable(each)}
        holders = [found[key] for key in found.keys() - seen]
        seen.update(found)
        weight += sum(len(each) for each in level if type(each) is str)
        weight += sum(map(sys.getsizeof, holders))
        level = gc.get_referents(*holders)
    return weight
