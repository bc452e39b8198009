import asyncio
import socket
import subprocess
import sys
import weakref
from contextlib import ExitStack

import httpx
import pytest

from stepwell.agents.models import Message, ModelError, OpenAIChat, Request, traced_complete
from stepwell.agents.models.http.network import client_pool, clients, connector
from stepwell.testing.scripted_server import ScriptedServer
from tests.agents.models.canned import HELLO, CannedServer, delta, document, events, whole

SEVERAL_LOOPS = """
import asyncio, gc, sys
from concurrent.futures import ThreadPoolExecutor
from stepwell.agents.models import Message, OpenAIChat

model = OpenAIChat("m", base_url=sys.argv[1], stream=True)

def ask(text):
    return asyncio.run(model.complete([Message.user(text)])).text

with ThreadPoolExecutor(2) as threads:
    print(ask("a"), ask("b"), *threads.map(ask, "cd"))
gc.collect()
"""


def test_a_model_serves_several_loops_and_leaves_nothing_open():
    with ScriptedServer(lambda messages: messages[-1].text) as server:
        command = [sys.executable, "-W", "error", "-c", SEVERAL_LOOPS, server.base_url]
        ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (ran.stdout, ran.stderr) == ("a b c d\n", "")


async def test_one_connection_serves_calls_in_turn(server):
    for answer in (events(delta(content="hi"), "[DONE]"), whole(content="hi")) * 2:
        await server.reply_to(answer)
    assert len(server.connections) == 1


async def test_calls_to_two_servers_keep_a_connection_to_each(server):
    async with CannedServer() as other:
        for _ in range(2):
            await asyncio.gather(server.model().complete(HELLO), other.model().complete(HELLO))
            for each in (server, other):
                await each.model().complete(HELLO)
        assert (len(server.connections), len(other.connections)) == (1, 1)


async def test_an_expired_connection_is_closed_by_a_call_to_any_server(server, monkeypatch):
    monkeypatch.setattr(client_pool, "KEEP_ALIVE_SECONDS", 0)
    monkeypatch.setattr(clients, "KEEP_ALIVE_SECONDS", 0)
    await server.model().complete(HELLO)
    async with CannedServer() as other:
        await other.model().complete(HELLO)
    closed, _ = await asyncio.wait(server.connections, timeout=5)
    assert len(closed) == 1


async def test_a_mock_of_httpx_may_answer_with_a_response_that_is_read(server, monkeypatch):
    async def answer(*_):
        return httpx.Response(200, json={"choices": [{"message": {"content": "mocked"}}]})

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", answer)
    assert (await server.model().complete(HELLO)).text == "mocked"


async def test_cookies_do_not_pass_from_one_call_to_the_next(server):
    answer = document({"choices": [{"message": {"content": "hi"}}]}, 200, {"set-cookie": "a=b"})
    for _ in range(2):
        await server.reply_to(answer)
    assert "cookie" not in server.heads[1].lower()


async def test_three_hundred_calls_are_open_at_once():
    everyone = asyncio.Barrier(300)

    async def script(messages):
        await everyone.wait()
        return messages[-1].text

    with ScriptedServer(script) as server:
        model = OpenAIChat("m", base_url=server.base_url)
        texts = [str(n) for n in range(everyone.parties)]
        replies = await asyncio.gather(*(model.complete([Message.user(t)]) for t in texts))
    assert [reply.text for reply in replies] == texts


async def test_a_cancelled_call_closes_its_connection(server):
    server.answers = [events(delta(content="h"), ending="hang")]
    calling = asyncio.create_task(server.model(stream=True).complete(HELLO))
    while not server.bodies:
        await asyncio.sleep(0)
    calling.cancel()
    await asyncio.wait([calling, server.connections[0]])
    assert calling.cancelled()


async def test_a_connection_that_the_server_has_closed_is_not_used_again(server):
    await server.model().complete(HELLO)
    server.connections[0].cancel()
    await asyncio.wait(server.connections)
    await asyncio.sleep(0)
    assert (await server.model().complete(HELLO, Request(resend=False))).text == "hi"


@pytest.mark.timeout(20)
async def test_an_idle_connection_keeps_nothing_of_its_first_call(server):
    class Listener:
        def text(self, delta):
            pass

    server.answers = [events(*[delta(content="a" * 50_000)] * 20, "[DONE]")]
    kept = weakref.ref(listener := Listener())
    await asyncio.create_task(
        traced_complete(server.model(stream=True), HELLO, Request(), listener)
    )
    del listener
    while kept():  # The loop takes a while to drop the call's cancelled timers.
        await asyncio.sleep(0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="needs more loopback addresses")
async def test_the_first_address_that_answers_is_used(server, monkeypatch):
    async def look_up(host, port, **_):
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (each, port)) for each in addresses]

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", look_up)
    monkeypatch.setattr(connector, "_HEAD_START_SECONDS", 0.01)
    model = server.model(base_url=f"http://localhost:{server.port}")
    with ExitStack() as stack:
        refusing, silent = (stack.enter_context(socket.socket()) for _ in range(2))
        refusing.bind(("127.0.0.2", server.port))
        silent.bind(("127.0.0.3", server.port))
        silent.listen(0)
        stack.enter_context(socket.create_connection(silent.getsockname()))  # Fills its backlog.
        addresses = ["127.0.0.2"]
        with pytest.raises(ModelError, match="ConnectError") as raised:
            await model.complete(HELLO)
        assert (raised.value.retryable, raised.value.sent) == (True, False)
        addresses = ["127.0.0.2", "127.0.0.3", "127.0.0.1"]
        assert (await model.complete(HELLO)).text == "hi"
