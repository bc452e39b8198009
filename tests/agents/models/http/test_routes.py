"""Proxies, certificates, redirects and keep-alive. Every proxy here leads to the test's server."""

import asyncio
import logging
import os
import socket
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

from stepwell.agents.models import Fallback, Message, ModelError
from stepwell.agents.models.http.network import delivery, route
from stepwell.testing import ScriptedModel
from tests.agents.models.canned import HELLO, CannedServer, document, whole

PASSWORD = "proxy-password"
KEY = "sk-test+0123456789abcdefghij"


@pytest.fixture(autouse=True)
def _no_routes(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


@pytest.fixture
def use_proxy(monkeypatch):
    """Sets a proxy that applies to this machine's servers too."""
    monkeypatch.setattr(route, "_THIS_MACHINE", "")
    return lambda url: monkeypatch.setenv("ALL_PROXY", url)


@asynccontextmanager
async def listening(converse, **options):
    tasks = []

    async def quietly(reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            await converse(reader, writer)

    def accept(reader, writer):
        tasks.append(task := asyncio.create_task(quietly(reader, writer)))
        task.add_done_callback(lambda _: writer.transport.abort())

    listener = await asyncio.start_server(accept, "127.0.0.1", 0, **options)
    yield listener.sockets[0].getsockname()[1]
    listener.close()
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def keeps_alive(port):
    """The keep-alive option of each of this process's connections to a port."""
    found = []
    for descriptor in list(Path("/dev/fd").iterdir()):
        with suppress(OSError):
            connection = socket.socket(fileno=int(descriptor.name))
            try:
                if connection.getpeername() == ("127.0.0.1", port):
                    found.append(connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE) > 0)
            finally:
                connection.detach()
    return found


@pytest.mark.parametrize(
    ("host", "no_proxy", "is_direct"),
    [
        ("llm.test", "", False),
        ("localhost", "", True),
        ("127.0.0.2", "", True),
        ("0.0.0.0", "", True),
        ("::1", "", True),
        ("llm.test", "a, *", True),
        ("llm.corp.test", ".corp.test", True),
        ("llm.corp.test", "*.CORP.test", True),
        ("llm.corp.test", "orp.test,.", False),
        ("llm.test", "llm.test:443", True),
        ("llm.test", "llm.test:80", False),
        ("192.0.2.7", "[::1],fd00::/8,192.0.2.0/24", True),
        ("192.0.2.7", "192.0.2.8/30", False),
    ],
)
def test_a_proxy_is_used_unless_the_host_is_exempt(host, no_proxy, is_direct, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("ALL_PROXY", "socks4://unusable")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    proxy = route.find_route("https", host, 443).proxy
    assert proxy == (None if is_direct else "http://proxy.test:3128")


async def test_a_connection_is_kept_alive(server):
    await server.model().complete(HELLO)
    assert keeps_alive(server.port) == [True]


async def test_a_socks_proxy_carries_a_call_and_its_password_is_not_logged(
    server, use_proxy, caplog
):
    logins = []

    async def socks(reader, writer):
        for answer in (b"\x05\x02", b"\x01\x00", b"\x05\x00\x00\x01" + bytes(6)):
            logins.append(await reader.read(1000))
            writer.write(answer)
        await server._converse(reader, writer)

    caplog.set_level(logging.DEBUG)
    async with listening(socks) as port:
        use_proxy(f"socks://me:{PASSWORD}@127.0.0.1:{port}")
        assert (await server.model().complete(HELLO)).text == "hi"
        assert keeps_alive(port) == [True]
    assert PASSWORD.encode() in logins[1]
    assert "socks5" in caplog.text
    assert PASSWORD not in caplog.text


async def test_an_http_proxys_echo_of_its_password_is_hidden(server, use_proxy):
    use_proxy(f"http://me:{PASSWORD}@127.0.0.1:{server.port}")
    with pytest.raises(ModelError, match=r"HTTP 407: wrong: \[hidden\]"):
        await server.reply_to(document({"message": f"wrong: {PASSWORD}"}, 407))
    assert server.heads[0].startswith(f"POST {server.url}/")
    assert "proxy-authorization: basic" in server.heads[0].lower()


@pytest.mark.parametrize(
    ("scheme", "answer"),
    [
        ("socks5", b"HTTP/1.1 400 Bad Request\r\n\r\n"),
        ("socks5", b""),
        ("socks4", b""),
        ("http", b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n"),
        ("http", b""),
    ],
)
async def test_a_fallback_moves_on_from_a_broken_proxy(
    server, use_proxy, scheme, answer, monkeypatch
):
    async def broken(reader, writer):
        await reader.read(1000)
        writer.write(answer)
        await reader.read()

    def when(error):
        errors.append((error.code, error.sent, PASSWORD in str(error)))
        return True

    errors = []
    monkeypatch.setattr(delivery, "CONNECT_SECONDS", 0.1)
    async with listening(broken) as port:
        use_proxy(f"{scheme}://me:{PASSWORD}@127.0.0.1:{port}")
        first = server.model(base_url=server.url.replace("http", "https"))
        model = Fallback(first, ScriptedModel(lambda _: "second"), when=when)
        assert (await model.complete(HELLO)).text == "second"
    assert errors == [("connection_failed", False, False)]


async def test_certificates_that_cannot_be_read_are_named(server, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    with pytest.raises(ModelError, match="SSL_CERT_FILE cannot be read") as raised:
        await server.model().complete(HELLO)
    assert (raised.value.retryable, raised.value.sent) == (False, False)


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """A certificate that no authority has signed, and a server's context that presents it."""
    certificate, key = (tmp_path_factory.mktemp("tls") / name for name in ("cert.pem", "key.pem"))
    command = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test"
    command += f" -addext subjectAltName=IP:127.0.0.1 -out {certificate} -keyout {key}"
    subprocess.run(command.split(), check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    return certificate, context


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_tunnel_carries_large_calls_in_turn(
    server, use_proxy, private, scheme, monkeypatch
):
    async def tunnel(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await writer.start_tls(context)
        await server._converse(reader, writer)

    (certificate, context), asked, text = private, [], "a" * 2_000_000
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    server.answers = [whole(content=text)]
    async with listening(tunnel, ssl=context if scheme == "https" else None) as port:
        use_proxy(f"{scheme}://127.0.0.1:{port}")
        model = server.model(base_url=server.url.replace("http", "https"))
        for _ in range(2):
            assert (await model.complete([Message.user(text)])).text == text
    assert [head.split()[0] for head in asked] == [b"CONNECT"]


@pytest.mark.slow
async def test_a_private_certificate_is_trusted_once_the_environment_names_it(
    server, private, monkeypatch
):
    certificate, context = private
    async with listening(server._converse, ssl=context) as port:
        url = f"https://127.0.0.1:{port}/v1"
        with pytest.raises(ModelError, match="CERTIFICATE_VERIFY_FAILED") as raised:
            await server.model(base_url=url).complete(HELLO)
        assert (raised.value.retryable, raised.value.sent) == (False, False)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert (await server.model(base_url=url).complete(HELLO)).text == "hi"


async def test_a_redirect_takes_no_key_to_another_host(server, caplog):
    caplog.set_level(logging.DEBUG)
    async with CannedServer() as other:
        moved = document({}, 307, {"location": f"{other.url}?key={KEY}"})
        with pytest.raises(
            ModelError, match=f"redirect to http://127.0.0.1:{other.port} "
        ) as error:
            await server.reply_to(moved, base_url=f"{server.url}?key={KEY}")
    assert (other.heads, error.value.retryable) == ([], False)
    assert KEY[-10:] not in caplog.text + str(error.value)


@pytest.mark.parametrize(
    "settings",
    [
        {"headers": {"x-gateway": KEY}},
        {"headers": {"cookie": f"session={KEY}; theme=dark"}},
        {"extra": {"api_key": KEY}},
        {"extra": {"mcp_servers": [{"authorization_token": KEY}]}},
        {"extra": {"tools": [{"headers": {"x-tickets": f"Bearer {KEY}"}}]}},
        {"extra": {"tools": [{"server_url": f"https://tickets.test/mcp?k={KEY}"}]}},
    ],
)
async def test_a_key_in_any_setting_is_hidden_when_it_is_echoed(server, settings):
    with pytest.raises(ModelError, match=r"bad \[hidden\]$"):
        await server.reply_to(document({"error": {"message": f"bad {KEY}"}}, 400), **settings)
