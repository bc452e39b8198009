"""A reply past a limit is refused as soon as it passes it, and is not asked for again."""

import asyncio
import gzip
import json
import tracemalloc
import zlib
from contextlib import suppress

import pytest

from stepwell.agents.models import (
    ModelError,
    Reply,
    Request,
    sizes,
    stream_text,
    traced_complete,
)
from stepwell.agents.models.http import transport
from stepwell.agents.models.http.network import deadline
from stepwell.agents.models.sizes import MIB
from tests.agents.models.canned import FORMATS, HELLO, Answer, call, delta, events, whole

WORDS = "again " * 500


def event(value, name="message"):
    return f"event: {name}\ndata: {json.dumps(value)}\n\n".encode()


def block(kind, **fields):
    return event({"type": f"content_block_{kind}", "index": 0, **fields})


CALL_ITEM = event({"type": "response.output_item.added", "item": {"type": "function_call"}})
# The format, what the server sends first, and what it then repeats.
ENDLESS = {
    "body": ("openai-chat", b'{"choices":[{"message":{"content":"', WORDS.encode()),
    "spaces": ("openai-chat", b"", b" "),
    "line": ("openai-chat", b"data: ", WORDS.encode()),
    "event": ("openai-chat", b"", f"data: {WORDS}\n".encode()),
    "comments": ("openai-chat", b"", b": wait\n\n"),
    "pings": ("anthropic", b"", event({"type": "ping"}, "ping")),
    "empty events": ("openai-chat", b"", event(delta())),
    "padded events": ("openai-chat", b"", event({**delta(), "padding": WORDS * 10})),
    "text": ("openai-chat", b"", event(delta(content=WORDS))),
    "reasoning": ("openai-chat", b"", event(delta(reasoning_content=WORDS))),
    "arguments": ("openai-chat", b"", event(delta(tool_calls=[call(None, WORDS, index=0)]))),
    "blocks": ("anthropic", b"", block("start", content_block={"type": "tool_use", "name": "f"})),
    "thinking": (
        "anthropic",
        b"",
        block("delta", delta={"type": "thinking_delta", "thinking": WORDS}),
    ),
    "input": (
        "anthropic",
        block("start", content_block={"type": "tool_use", "name": "f"}),
        block("delta", delta={"type": "input_json_delta", "partial_json": WORDS}),
    ),
    "open items": ("openai-responses", b"", CALL_ITEM),
    "call item": (
        "openai-responses",
        CALL_ITEM,
        event({"type": "response.function_call_arguments.delta", "delta": WORDS}),
    ),
}


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(sizes, "REPLY_BYTES", MIB // 2)
    monkeypatch.setattr(sizes, "STREAM_BYTES", 4 * MIB)
    monkeypatch.setattr(sizes, "STREAM_LINES", 6_000)


async def refusal(format, opening, piece, *, status=200, pause=0.0, **settings):
    """The error for a reply that never ends."""

    async def serve(reader, writer):
        serving.append(asyncio.current_task())
        with suppress(OSError):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 %d X\r\nconnection: close\r\n\r\n%s" % (status, opening))
            while True:
                writer.write(piece if pause else piece * (1 + 30_000 // len(piece)))
                await writer.drain()
                await asyncio.sleep(pause)
        writer.transport.abort()

    serving = []
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        with pytest.raises(ModelError) as raised:
            await FORMATS[format]("m", base_url=url, **settings).complete(HELLO)
        await asyncio.gather(*serving)
    return raised.value


@pytest.mark.parametrize("kind", ENDLESS)
async def test_an_endless_reply_is_refused_for_good(kind, small_limits):
    error = await refusal(*ENDLESS[kind])
    assert (error.code, error.retryable, error.sent) == ("reply_too_large", False, True)
    # What is kept is refused long before the limit on a stream's length.
    assert ("its stream passed" in str(error)) == (kind == "padded events")


async def test_an_endless_error_keeps_its_status():
    error = await refusal("openai-chat", b"", WORDS.encode(), status=503)
    assert (error.status, error.retryable, len(str(error)) < 1100) == (503, True, True)


async def test_an_error_whose_body_stalls_keeps_its_status(server, monkeypatch):
    monkeypatch.setattr(transport, "_ERROR_BODY_SECONDS", 0.05)
    with pytest.raises(ModelError, match="HTTP 401"):
        await server.reply_to(Answer(b"No", 401, ending="hang"))


@pytest.mark.parametrize("status", [200, 500])
async def test_a_compressed_body_is_not_expanded_whole(server, status, small_limits):
    await server.model().complete(HELLO)
    packed = Answer(gzip.compress(b"x" * 20 * MIB), status, {"content-encoding": "gzip"})
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match="too large" if status == 200 else "HTTP 500"):
            await server.reply_to(packed)
        assert tracemalloc.get_traced_memory()[1] < 10 * MIB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("name", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
async def test_a_compressed_reply_is_read(server, name, pack):
    packed = Answer(pack(whole(content="hi").body), headers={"content-encoding": name})
    assert (await server.reply_to(packed)).text == "hi"


async def test_a_stream_may_be_far_longer_than_what_it_holds(server, small_limits):
    padded = {**delta(content="a"), "padding": WORDS}
    assert (await server.reply_to(events(*[padded] * 1000, delta("stop")))).text == "a" * 1000


@pytest.mark.slow
async def test_the_longest_real_reply_is_read_one_token_at_a_time(server):
    token = json.dumps({**delta(content="word "), "id": "c" * 270})
    answer = events(*[token] * 128_000, delta("stop"))
    assert len(answer.body) > sizes.REPLY_BYTES
    assert (await server.reply_to(answer)).text == "word " * 128_000


@pytest.mark.parametrize("piece", [WORDS, ""])
async def test_a_users_own_model_cannot_stream_for_ever(piece, small_limits):
    class Endless:
        async def complete(self, messages, request):
            for _ in range(10_000):
                stream_text(piece)
            return Reply("too late")

    with pytest.raises(ModelError, match="too large") as raised:
        await traced_complete(Endless(), HELLO, Request())
    assert not raised.value.retryable


@pytest.mark.parametrize(
    ("kind", "settings", "waited"),
    [
        ("text", {}, "1.5"),
        ("text", {"timeout": 0.1}, "0.1"),
        ("pings", {}, "1"),
        ("comments", {}, "1"),
    ],
)
@pytest.mark.slow
async def test_by_default_only_progress_lets_a_stream_go_on(kind, settings, waited, monkeypatch):
    monkeypatch.setattr(deadline, "SILENT_SECONDS", 1)
    monkeypatch.setattr(deadline, "LONGEST_SECONDS", 1.5)
    error = await refusal(*ENDLESS[kind], pause=0.01, **settings)
    assert (error.code, str(error).partition(": ")[2]) == (
        "timeout",
        f"no whole reply in {waited} s",
    )
