import asyncio
import os
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from unittest import mock

import httpx
import pytest

from stepwell import App
from stepwell.agents import (
    Agent,
    Anthropic,
    Context,
    Fallback,
    Message,
    ModelError,
    OpenAIChat,
    OpenAIResponses,
    Reply,
    RunFailed,
    resolve_model,
)
from stepwell.agents.models.guard.refusals import _is_loopback
from stepwell.testing import Sandbox, ScriptedModel, ScriptedServer
from tests.testing.agents import isolated_agent

HI = [Message.user("Hi")]
REMOTE = "http://model.invalid/v1"


@pytest.fixture
def refusing(url, schema, proxy):
    @contextmanager
    def refusing(app, words="'model.invalid'"):
        expected = f"the test tried to call .*{words}"
        with pytest.raises(AssertionError, match=expected), Sandbox(app, url, schema) as sandbox:
            yield sandbox
        assert proxy == []

    return refusing


async def test_only_loopback_is_called(refusing):
    hosts = [
        "localhost.invalid",
        "127.0.0.1.invalid",
        "localhost@a.invalid",
        "a.invalid#@localhost",
    ]
    models = [OpenAIChat("m", base_url=f"http://{host}") for host in hosts]
    models += [kind("m", base_url=REMOTE, api_key="k") for kind in (OpenAIResponses, Anthropic)]
    models.append(resolve_model("openai:keyless"))
    with refusing(App(), r"'m' at 'a.invalid' \(2 times\).*'keyless' at 'api.openai.com'"):
        for model in models:
            with pytest.raises(ModelError, match="not on loopback") as refusal:
                await model.complete(HI)
            assert (refusal.value.sent, refusal.value.retryable) == (False, False)
        with ScriptedServer(lambda _: "local") as server:
            for host in ("127.0.0.1", "LocalHost"):
                local = OpenAIChat("m", base_url=server.base_url.replace("127.0.0.1", host))
                assert (await local.complete(HI)).text == "local"


@pytest.mark.parametrize(
    ("host", "is_loopback"),
    [("127.8.9.10", True), ("::1", True), ("0.0.0.0", False), ("128.0.0.1", False), ("::", False)],
)
def test_addresses_are_judged_without_a_connection(host, is_loopback):
    assert _is_loopback(host) is is_loopback


async def test_nothing_swallows_a_refusal(refusing):
    app, remote = App(), OpenAIChat("real", base_url=REMOTE)
    plain = Agent(app, "plain", model=remote)
    fallback = Agent(app, "fallback", model=Fallback(remote, ScriptedModel(lambda _: "second")))

    @plain.tool
    def careful(ctx: Context):
        with suppress(Exception):
            ctx.complete_sync(HI)

    with refusing(app, r"\(4 times\)") as sandbox:
        await sandbox.perform_tool(plain, careful)
        await plain.start("Hi")
        await sandbox.drain(scheduled=True, raise_errors=False)
        async with app.running():
            assert (await (await fallback.start("Hi")).result(timeout=30)).output == "second"
            with pytest.raises(RunFailed, match="not on loopback"):
                await (await plain.start("Hi")).result(timeout=30)


async def test_a_cleared_environment_does_not_lift_it(refusing):
    kept = {"http_proxy": os.environ["http_proxy"]}
    with refusing(App()), mock.patch.dict(os.environ, kept, clear=True), suppress(ModelError):
        await OpenAIChat("real", base_url=REMOTE).complete(HI)


async def test_it_ends_with_its_block_and_can_be_lifted(url, schema, proxy):
    model, before = OpenAIChat("real", base_url=REMOTE), dict(os.environ)
    allowing = Sandbox(App(), url, schema, allow_remote_models=True)
    with Sandbox(App(), url, schema), allowing, suppress(ModelError):
        await model.complete(HI)
    with suppress(ModelError):
        await model.complete(HI)
    assert proxy == [f"{REMOTE}/chat/completions"] * 2
    assert dict(os.environ) == before


class Own:
    def __init__(self, send):
        self._send = send

    async def complete(self, messages, request):
        with suppress(Exception):
            await self._send()
        return Reply("done")


async def test_a_users_class_is_refused_where_it_sends(refusing):
    async def by_httpx():
        async with httpx.AsyncClient(verify=False) as client:
            await client.post(REMOTE)

    def by_look_up():  # With this flag, no resolver is asked.
        socket.getaddrinfo("name.invalid", 80, flags=socket.AI_NUMERICHOST)

    def by_socket():  # A socket that is closed cannot send.
        (closed := socket.socket()).close()
        closed.connect(("192.0.2.1", 80))

    agent = Agent(App(), "agent", model="openai:NAME")
    in_threads = [lambda: httpx.post(REMOTE, verify=False), by_look_up, by_socket]
    words = r"'Own' at 'model.invalid' \(2 times\).*'name.invalid'.*'192.0.2.1'"
    with refusing(agent.app, words) as sandbox:
        for send in [by_httpx, *(lambda f=f: asyncio.to_thread(f) for f in in_threads)]:
            with agent.override(model=Own(send)):
                await agent.start("Hi")
                await sandbox.drain()


async def test_a_users_class_is_followed_into_threads_and_open_connections(refusing, proxy):
    def post():
        with suppress(ModelError):
            httpx.post(REMOTE, verify=False)

    async def in_a_pool():
        await asyncio.get_running_loop().run_in_executor(pool, post)

    async def in_a_thread():
        (thread := threading.Thread(target=post)).start()
        await asyncio.to_thread(thread.join)

    async def kept_alive():
        kept.request("POST", "/")
        kept.getresponse()

    kept = HTTPConnection("kept.invalid")
    kept.sock = socket.create_connection(("127.0.0.1", httpx.URL(os.environ["http_proxy"]).port))
    agent = Agent(App(), "agent", model="openai:NAME")
    words = r"'model.invalid' \(2 times\).*'kept.invalid'"
    with ThreadPoolExecutor(1) as pool, closing(kept), refusing(agent.app, words) as sandbox:
        for send in (in_a_pool, in_a_thread, kept_alive):
            with agent.override(model=Own(send)):
                await agent.start("Hi")
                await sandbox.drain()
        await in_a_pool()  # The pool's thread, which the model started, is free for others.
        assert proxy.pop() == REMOTE


async def test_a_unix_socket_and_a_tools_requests_are_left_alone(url, schema, proxy):
    heard = []

    async def serve(reader, writer):
        heard.append(await reader.readline())
        writer.close()

    async def send():
        transport = httpx.AsyncHTTPTransport(uds=f"{folder}/s", verify=False)
        async with httpx.AsyncClient(transport=transport) as client:
            await client.post(REMOTE)

    agent = Agent(App(), "agent", model=Own(send))

    @agent.tool
    def fetch(ctx: Context):
        ctx.complete_sync(HI)
        httpx.post("http://shop.invalid/", verify=False)

    with tempfile.TemporaryDirectory() as folder, Sandbox(agent.app, url, schema) as sandbox:
        async with await asyncio.start_unix_server(serve, f"{folder}/s"):
            await sandbox.perform_tool(agent, fetch)
    assert (heard, proxy) == ([b"POST /v1 HTTP/1.1\r\n"], ["http://shop.invalid/"])


@pytest.mark.slow
async def test_an_isolated_tool_is_refused_too(refusing):
    with refusing(isolated_agent.app) as sandbox:
        value = await sandbox.perform_tool(isolated_agent.support, isolated_agent.ask)
        assert value == ("swallowed", 0)


@pytest.mark.slow
def test_the_fixture_fails_the_test_once_unless_it_is_marked(pytester, url, proxy):
    pytester.makepyfile(f"""
        import asyncio, contextlib, pytest
        from stepwell import App
        from stepwell.agents import Message, OpenAIChat

        def call():
            asyncio.run(OpenAIChat("real", base_url="{REMOTE}").complete([Message.user("Hi")]))

        @pytest.fixture
        def stepwell_app():
            return App()

        def test_swallowed(stepwell):
            with contextlib.suppress(BaseException):
                call()

        def test_raised(stepwell):
            call()

        @pytest.mark.allow_remote_models
        def test_allowed(stepwell):
            with pytest.raises(Exception, match="400"):
                call()
    """)
    options = ("-p", "no:asyncio", "--strict-markers", f"--stepwell-url={url}")
    result = pytester.runpytest_subprocess(*options)
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["E*the test tried to call the model 'real' at 'model.invalid'*"])
    assert len(proxy) == 1
