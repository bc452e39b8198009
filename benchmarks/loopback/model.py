"""A Chat Completions server that gives one fixed answer after a pause."""

import asyncio
import json
import re
import sys
from contextlib import closing, suppress

import uvloop

CHOICE = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Done."}}
USAGE = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}
BODY = json.dumps({"id": "reply", "model": "slow", "choices": [CHOICE], "usage": USAGE}).encode()
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"


async def read_request(reader: asyncio.StreamReader) -> bytes:
    """Returns its body."""
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"content-length: *(\d+)", head, re.IGNORECASE)
    return await reader.readexactly(int(length[1]) if length else 0)


async def serve(pause: float) -> None:
    requests = 0

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal requests
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                await read_request(reader)
                requests += 1
                await asyncio.sleep(pause)
                writer.write(HEAD % len(BODY) + BODY)

    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    while await asyncio.to_thread(sys.stdin.readline):
        print(requests, flush=True)


if __name__ == "__main__":
    uvloop.run(serve(float(sys.argv[1])))
