"""Many streams are read in bunches, but no reply's opening, end or bulk waits for the beat."""

import asyncio
import json
import socket
import struct
from contextlib import AsyncExitStack

import pytest

from stepwell.agents.models import ModelError, OpenAIChat, Request, traced_complete
from stepwell.agents.models.http.network import pace
from tests.agents.models.canned import HELLO, delta


class Stream:
    """One call, whose server sends what the test tells it to."""

    async def __aenter__(self):
        self.heard, self._news, accepted = "", asyncio.Event(), asyncio.Queue()
        self._server = await asyncio.start_server(lambda *s: accepted.put_nowait(s), "127.0.0.1", 0)
        url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        model = OpenAIChat("m", base_url=url, stream=True)
        self.call = asyncio.create_task(traced_complete(model, HELLO, Request(), self))
        reader, self.writer = await accepted.get()
        await reader.readuntil(b'"stream":true')
        self.writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        for _ in range(pace.OPENING_EVENTS):
            await self.hears("a")
        self.heard = ""
        return self

    async def __aexit__(self, *_):
        self.call.cancel()
        await asyncio.gather(self.call, return_exceptions=True)
        self.writer.close()
        self._server.close()

    def text(self, delta):
        self.heard += delta
        self._news.set()

    def send(self, text, finish=None):
        event = f"data: {json.dumps(delta(finish, content=text))}\n\n".encode()
        self.writer.write(b"%x\r\n%s\r\n" % (len(event), event))

    async def hears(self, text):
        self._news.clear()
        self.send(text)
        await self._news.wait()


@pytest.fixture
async def stream(monkeypatch):
    """A stream past its opening, in a crowd of one, whose beat does not come by itself."""
    monkeypatch.setattr(pace, "FEW_STREAMS", 0)
    monkeypatch.setattr(pace, "BEAT_SECONDS", 3600)
    async with Stream() as stream:
        yield stream


async def test_text_waits_for_the_beat_but_the_end_does_not(stream):
    stream.send("b")
    async with Stream():  # By the time that this has opened, the text has long arrived.
        assert stream.heard == ""
    stream.send("c", "stop")
    stream.writer.write(b"0\r\n\r\n")
    assert (await stream.call).text == "a" * pace.OPENING_EVENTS + "bc"


async def test_the_beat_keeps_coming_for_every_stream(monkeypatch):
    monkeypatch.setattr(pace, "FEW_STREAMS", 0)
    monkeypatch.setattr(pace, "BEAT_SECONDS", 0.005)
    async with AsyncExitStack() as stack:
        streams = [await stack.enter_async_context(Stream()) for _ in range(3)]
        for text in "bcd":
            await asyncio.gather(*(each.hears(text) for each in streams))
        assert [each.heard for each in streams] == ["bcd"] * 3


async def test_a_stream_waits_only_while_there_are_many(stream, monkeypatch):
    monkeypatch.setattr(pace, "FEW_STREAMS", 1)
    async with Stream():
        stream.send("b")
        async with Stream():
            assert stream.heard == ""
    await stream.hears("c")
    assert stream.heard == "bc"


async def test_the_next_beat_is_known_only_while_streams_wait_for_it(stream, monkeypatch):
    loop = asyncio.get_running_loop()
    assert pace.next_bunch_at(loop) == pytest.approx(loop.time() + pace.BEAT_SECONDS, abs=120)
    monkeypatch.setattr(pace, "FEW_STREAMS", 1)
    assert pace.next_bunch_at(loop) is None


async def test_a_burst_does_not_wait(stream):
    await stream.hears("b" * 20_000)
    assert len(stream.heard) == 20_000


@pytest.mark.parametrize("is_reset", [False, True])
async def test_a_cut_does_not_wait_and_loses_no_text(stream, is_reset):
    stream.send("b")
    if is_reset:
        linger = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
        stream.writer.get_extra_info("socket").setsockopt(*linger)
    stream.writer.close()
    with pytest.raises(ModelError, match="ReadError" if is_reset else "peer closed") as raised:
        await stream.call
    assert (raised.value.retryable, stream.heard) == (True, "b")
