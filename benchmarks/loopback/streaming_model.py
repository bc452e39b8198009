"""A Chat Completions server that streams as many chunks as the last message asks for."""

import asyncio
import json
import random
import sys
import time
from contextlib import closing, suppress

import uvloop

from benchmarks.chunks import stamped
from benchmarks.loopback.model import read_request

INTERVAL = 0.05
FIRST_TOKEN = (0.25, 0.75)
"""The wait for a reply's first chunk is drawn from these seconds, so streams are not in step."""
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
ENVELOPE = {
    "id": "chatcmpl-Bq7TzK2mXw9LrV4sNc8HdYe1JfUa3",
    "object": "chat.completion.chunk",
    "created": 1_790_000_000,
    "model": "streaming-2026-01-01",
    "service_tier": "default",
    "system_fingerprint": "fp_5d1c7e09ab",
    "usage": None,
}


def event(**fields: object) -> bytes:
    return b"data: %s\n\n" % json.dumps(ENVELOPE | fields, separators=(",", ":")).encode()


def delta(finish_reason: str | None = None, **fields: object) -> bytes:
    choice = {"index": 0, "delta": fields, "logprobs": None, "finish_reason": finish_reason}
    return event(choices=[choice])


def framed(body: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(body), body)


# Encoded once, because this process shares the cores with what is measured.
TEXT = delta(content="%s")


async def stream(writer: asyncio.StreamWriter, chunks: int, wait: float) -> None:
    first = time.monotonic() + wait
    await asyncio.sleep(wait)
    writer.write(HEAD + framed(delta(role="assistant", content="", refusal=None)))
    for index in range(chunks):
        await asyncio.sleep(first + index * INTERVAL - time.monotonic())
        if writer.is_closing():
            return
        writer.write(framed(TEXT % stamped(index).encode()))
    usage = {"prompt_tokens": 10, "completion_tokens": chunks, "total_tokens": 10 + chunks}
    ending = (delta("stop"), event(choices=[], usage=usage), b"data: [DONE]\n\n", b"")
    writer.write(b"".join(map(framed, ending)))


async def serve() -> None:
    requests = 0
    waits = random.Random(0)

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal requests
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                chunks = int(json.loads(await read_request(reader))["messages"][-1]["content"])
                requests += 1
                await stream(writer, chunks, waits.uniform(*FIRST_TOKEN))

    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    while await asyncio.to_thread(sys.stdin.readline):
        print(requests, flush=True)


if __name__ == "__main__":
    uvloop.run(serve())
